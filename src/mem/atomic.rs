//! The arithmetic of fi_atomic(3). Making it atomic is the caller's job.

mod element;
#[cfg(test)]
mod tests;

use std::cmp::Ordering::{Equal, Greater, Less};

use rustc_apfloat::ieee::{BFloat, Float8E4M3FN, Float8E5M2, Half};

use self::element::{Complex, Element, Kind, LongDouble, Soft};
use crate::sys::*;

/// A valid pair of data type and operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    datatype: u8,
    op: u8,
    size: u8,
}

/// Takes an operation, the target, the operands and the values to compare with.
type Apply = fn(u32, &mut [u8], &[u8], &[u8]);

/// The kind, size and arithmetic of a data type, if it is known.
fn describe(datatype: u32) -> Option<(Kind, usize, Apply)> {
    fn of<T: Element>() -> Option<(Kind, usize, Apply)> {
        Some((T::KIND, T::SIZE, apply::<T>))
    }
    match datatype {
        FI_INT8 => of::<i8>(),
        FI_UINT8 => of::<u8>(),
        FI_INT16 => of::<i16>(),
        FI_UINT16 => of::<u16>(),
        FI_INT32 => of::<i32>(),
        FI_UINT32 => of::<u32>(),
        FI_INT64 => of::<i64>(),
        FI_UINT64 => of::<u64>(),
        FI_INT128 => of::<i128>(),
        FI_UINT128 => of::<u128>(),
        FI_FLOAT => of::<f32>(),
        FI_DOUBLE => of::<f64>(),
        FI_LONG_DOUBLE => of::<LongDouble>(),
        FI_FLOAT_COMPLEX => of::<Complex<f32>>(),
        FI_DOUBLE_COMPLEX => of::<Complex<f64>>(),
        FI_LONG_DOUBLE_COMPLEX => of::<Complex<LongDouble>>(),
        FI_FLOAT16 => of::<Soft<Half>>(),
        FI_BFLOAT16 => of::<Soft<BFloat>>(),
        FI_FLOAT8_E4M3 => of::<Soft<Float8E4M3FN>>(),
        FI_FLOAT8_E5M2 => of::<Soft<Float8E5M2>>(),
        _ => None,
    }
}

impl Atomic {
    /// `None` if either is unknown, or if C could not evaluate the operation on the type.
    pub fn new(datatype: u32, op: u32) -> Option<Self> {
        let (kind, size, _) = describe(datatype)?;
        let valid = match op {
            FI_BOR | FI_BAND | FI_BXOR | FI_MSWAP => kind == Kind::Integer,
            FI_MIN | FI_MAX | FI_CSWAP_LE..=FI_CSWAP_GT => kind != Kind::Complex,
            _ => op <= FI_DIFF,
        };
        valid.then_some(Self {
            datatype: datatype as u8,
            op: op as u8,
            size: size as u8,
        })
    }

    pub fn datatype(self) -> u8 {
        self.datatype
    }

    pub fn op(self) -> u8 {
        self.op
    }

    /// Bytes in one element.
    pub fn size(self) -> usize {
        self.size.into()
    }

    pub fn has_operand(self) -> bool {
        u32::from(self.op) != FI_ATOMIC_READ
    }

    pub fn has_compare(self) -> bool {
        (FI_CSWAP..=FI_MSWAP).contains(&self.op.into())
    }

    /// Updates each element of `target`. The other slices are as long as it is, or empty if the
    /// operation does not use them. None needs alignment.
    pub fn apply(self, target: &mut [u8], operand: &[u8], compare: &[u8]) {
        debug_assert!(!self.has_operand() || operand.len() == target.len());
        debug_assert!(!self.has_compare() || compare.len() == target.len());
        if let Some((_, _, apply)) = describe(self.datatype.into()) {
            apply(self.op.into(), target, operand, compare);
        }
    }
}

fn apply<T: Element>(op: u32, target: &mut [u8], operand: &[u8], compare: &[u8]) {
    match op {
        FI_ATOMIC_READ => {}
        FI_ATOMIC_WRITE => combine::<u8>(target, operand, |_, new| new),
        FI_SUM => combine(target, operand, T::add),
        FI_DIFF => combine(target, operand, T::sub),
        FI_PROD => combine(target, operand, T::mul),
        FI_LOR => combine::<T>(target, operand, |a, b| T::of(a.truth() || b.truth())),
        FI_LAND => combine::<T>(target, operand, |a, b| T::of(a.truth() && b.truth())),
        FI_LXOR => combine::<T>(target, operand, |a, b| T::of(a.truth() != b.truth())),
        FI_BOR => combine::<u8>(target, operand, |a, b| a | b),
        FI_BAND => combine::<u8>(target, operand, |a, b| a & b),
        FI_BXOR => combine::<u8>(target, operand, |a, b| a ^ b),
        FI_MSWAP => {
            for ((old, new), mask) in target.iter_mut().zip(operand).zip(compare) {
                *old = (new & mask) | (*old & !mask);
            }
        }
        FI_MIN => swap::<T>(FI_CSWAP_LT, target, operand, operand),
        FI_MAX => swap::<T>(FI_CSWAP_GT, target, operand, operand),
        _ => swap::<T>(op, target, operand, compare),
    }
}

fn combine<T: Element>(target: &mut [u8], operand: &[u8], f: impl Fn(T, T) -> T) {
    for (old, new) in target
        .chunks_exact_mut(T::SIZE)
        .zip(operand.chunks_exact(T::SIZE))
    {
        f(T::load(old), T::load(new)).store(old);
    }
}

fn swap<T: Element>(op: u32, target: &mut [u8], operand: &[u8], compare: &[u8]) {
    let inputs = operand
        .chunks_exact(T::SIZE)
        .zip(compare.chunks_exact(T::SIZE));
    for (old, (new, probe)) in target.chunks_exact_mut(T::SIZE).zip(inputs) {
        let holds = match T::load(probe).order(T::load(old)) {
            Some(Equal) => matches!(op, FI_CSWAP | FI_CSWAP_LE | FI_CSWAP_GE),
            Some(Less) => matches!(op, FI_CSWAP_NE | FI_CSWAP_LE | FI_CSWAP_LT),
            Some(Greater) => matches!(op, FI_CSWAP_NE | FI_CSWAP_GE | FI_CSWAP_GT),
            None => op == FI_CSWAP_NE,
        };
        if holds {
            old.copy_from_slice(new);
        }
    }
}
