//! C's arithmetic types, as they lie in memory.

use std::cmp::Ordering;

use rustc_apfloat::{Float, ieee};

#[cfg(target_arch = "x86_64")]
pub type LongDouble = Soft<ieee::X87DoubleExtended>;
#[cfg(any(target_arch = "aarch64", target_arch = "riscv64"))]
pub type LongDouble = Soft<ieee::Quad>;

const _: () = assert!(cfg!(target_endian = "little"));

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Real,
    Complex,
}

pub trait Element: Copy {
    const KIND: Kind;
    const SIZE: usize;

    /// `load` and `store` take exactly `SIZE` bytes.
    fn load(bytes: &[u8]) -> Self;
    fn store(self, bytes: &mut [u8]);

    /// One for `true` and zero for `false`, as the logical operators of C give.
    fn of(truth: bool) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `None` for values that differ and have no order.
    fn order(self, other: Self) -> Option<Ordering>;

    fn truth(self) -> bool {
        self.order(Self::of(false)) != Some(Ordering::Equal)
    }
}

macro_rules! native {
    ($kind:ident, $add:path, $sub:path, $mul:path: $($type:ty)*) => {$(
        impl Element for $type {
            const KIND: Kind = Kind::$kind;
            const SIZE: usize = size_of::<Self>();

            fn load(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.try_into().expect("one element"))
            }
            fn store(self, bytes: &mut [u8]) {
                bytes.copy_from_slice(&self.to_ne_bytes());
            }
            fn of(truth: bool) -> Self {
                truth.into()
            }
            fn add(self, other: Self) -> Self {
                $add(self, other)
            }
            fn sub(self, other: Self) -> Self {
                $sub(self, other)
            }
            fn mul(self, other: Self) -> Self {
                $mul(self, other)
            }
            fn order(self, other: Self) -> Option<Ordering> {
                self.partial_cmp(&other)
            }
        }
    )*};
}

native!(Integer, Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul:
    i8 u8 i16 u16 i32 u32 i64 u64 i128 u128);
native!(Real, std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul: f32 f64);

/// A floating-point format that Rust has no type for.
#[derive(Clone, Copy)]
pub struct Soft<F>(F);

impl<F: Float> Element for Soft<F> {
    const KIND: Kind = Kind::Real;
    // The x87 format has ten bytes of value and six of padding.
    const SIZE: usize = (F::BITS / 8).next_power_of_two();

    fn load(bytes: &[u8]) -> Self {
        let mut bits = [0; 16];
        bits[..F::BITS / 8].copy_from_slice(&bytes[..F::BITS / 8]);
        Self(F::from_bits(u128::from_le_bytes(bits)))
    }
    fn store(self, bytes: &mut [u8]) {
        bytes[..F::BITS / 8].copy_from_slice(&self.0.to_bits().to_le_bytes()[..F::BITS / 8]);
    }
    fn of(truth: bool) -> Self {
        Self(F::from_u128(truth.into()).value)
    }
    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }
    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).value)
    }
    fn mul(self, other: Self) -> Self {
        Self((self.0 * other.0).value)
    }
    fn order(self, other: Self) -> Option<Ordering> {
        self.0.partial_cmp(&other.0)
    }
}

#[derive(Clone, Copy)]
pub struct Complex<T>(T, T);

impl<T: Element> Element for Complex<T> {
    const KIND: Kind = Kind::Complex;
    const SIZE: usize = 2 * T::SIZE;

    fn load(bytes: &[u8]) -> Self {
        Self(T::load(&bytes[..T::SIZE]), T::load(&bytes[T::SIZE..]))
    }
    fn store(self, bytes: &mut [u8]) {
        self.0.store(&mut bytes[..T::SIZE]);
        self.1.store(&mut bytes[T::SIZE..]);
    }
    fn of(truth: bool) -> Self {
        Self(T::of(truth), T::of(false))
    }
    fn add(self, other: Self) -> Self {
        Self(self.0.add(other.0), self.1.add(other.1))
    }
    fn sub(self, other: Self) -> Self {
        Self(self.0.sub(other.0), self.1.sub(other.1))
    }
    fn mul(self, other: Self) -> Self {
        let (Self(a, b), Self(c, d)) = (self, other);
        Self(a.mul(c).sub(b.mul(d)), a.mul(d).add(b.mul(c)))
    }
    fn order(self, other: Self) -> Option<Ordering> {
        let equal = Some(Ordering::Equal);
        equal.filter(|_| self.0.order(other.0) == equal && self.1.order(other.1) == equal)
    }
}
