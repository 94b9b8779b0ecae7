use super::*;

fn apply(datatype: u32, op: u32, target: &[u8], operand: &[u8], compare: &[u8]) -> Vec<u8> {
    // The extra byte misaligns the target.
    let mut memory = [&[0], target].concat();
    Atomic::new(datatype, op)
        .unwrap()
        .apply(&mut memory[1..], operand, compare);
    memory.split_off(1)
}

#[test]
fn short_floats_have_their_own_encodings() {
    // 1.5 + 2 = 3.5
    let sum = |datatype, a: &[u8], b: &[u8]| apply(datatype, FI_SUM, a, b, &[]);
    assert_eq!(sum(FI_FLOAT16, &[0, 0x3e], &[0, 0x40]), [0, 0x43]);
    assert_eq!(sum(FI_BFLOAT16, &[0xc0, 0x3f], &[0, 0x40]), [0x60, 0x40]);
    assert_eq!(sum(FI_FLOAT8_E4M3, &[0x3c], &[0x40]), [0x46]);
    assert_eq!(sum(FI_FLOAT8_E5M2, &[0x3e], &[0x40]), [0x43]);
}

#[test]
fn long_double_is_that_of_the_c_compiler() {
    use crate::sys::tests::{assertion, check};
    use rustc_apfloat::Float;

    fn precision<F: Float>(_: Soft<F>) -> usize {
        F::PRECISION
    }
    let (digits, size) = (precision(LongDouble::of(true)), LongDouble::SIZE);
    let claim = format!("__LDBL_MANT_DIG__ == {digits} && sizeof(long double) == {size}");
    check(&assertion("1", &claim));
}

#[test]
fn unknown_types_and_operations_are_refused() {
    assert_eq!(Atomic::new(FI_FLOAT8_E5M2 + 1, FI_SUM), None);
    assert_eq!(Atomic::new(FI_INT8, FI_DIFF + 1), None);
    assert_eq!(Atomic::new(256, FI_SUM), None);
    assert_eq!(Atomic::new(FI_INT8, 256), None);
}
