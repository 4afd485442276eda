//! Arithmetic on numbers. Integer overflow is an error, and `/` is real division.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::{
    array::{ArrayRef, AsArray, Datum, Decimal128Array, new_empty_array},
    compute::kernels::numeric,
    datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type},
    error::ArrowError,
};

use super::scalar::{
    CallTypes, FunctionSet,
    Parameter::{Integer, Real},
};
use crate::types::normalize_nan;

/// An Arrow kernel for a binary operator.
pub type BinaryKernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;
type RealFunction = fn(f64) -> f64;

const REAL_FUNCTIONS: [(&str, RealFunction); 14] = [
    ("sqrt", f64::sqrt),
    ("cbrt", f64::cbrt),
    ("exp", f64::exp),
    ("ln", f64::ln),
    ("log10", f64::log10),
    ("log2", f64::log2),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("atan", f64::atan),
];

/// Defines the functions behind `+`, `-`, `*`, `/`, `//` and `%`, and the mathematical functions.
pub fn define_functions(functions: &mut FunctionSet) {
    let operators: [(_, BinaryKernel); 4] = [
        ("add", numeric::add),
        ("subtract", numeric::sub),
        ("multiply", numeric::mul),
        ("mod", numeric::rem),
    ];
    for (name, kernel) in operators {
        functions.define_columnar(
            name,
            move |types| resolve_exact(types, kernel),
            move |arguments, _| apply_kernel(kernel, arguments),
        );
    }
    functions.define_columnar("real_divide", resolve_real, |arguments, _| {
        apply_kernel(numeric::div, arguments)
    });
    functions.define_fallible("divide", &[Integer, Integer], |row| {
        ensure!(row.integer(1) != 0, "division by zero");
        row.integer(0).checked_div(row.integer(1)).context("integer overflow in `//`").map(Some)
    });
    functions.define_fallible("divide", &[Real, Real], |row| {
        ensure!(row.real(1) != 0.0, "division by zero");
        Ok(Some(row.real(0) / row.real(1)))
    });
    for (name, compute) in REAL_FUNCTIONS {
        functions.define(name, &[Real], move |row| compute(row.real(0)));
    }
    functions.define("trunc", &[Integer], |row| row.integer(0));
    functions.define("trunc", &[Real], |row| row.real(0).trunc());
    functions.define("power", &[Real, Real], |row| row.real(0).powf(row.real(1)));
    functions
        .define("sign", &[Real], |row| row.real(0).partial_cmp(&0.0).map_or(0, |sign| sign as i64));
    functions.define("isnan", &[Real], |row| row.real(0).is_nan());
    functions.define("isinf", &[Real], |row| row.real(0).is_infinite());
    functions.define("isfinite", &[Real], |row| row.real(0).is_finite());
    functions.define_fallible("round", &[Integer, Integer], |row| {
        let rounded = round_to_power_of_ten(row.integer(0).into(), row.integer(1).saturating_neg());
        i64::try_from(rounded).context("integer overflow in `round`").map(Some)
    });
    functions.define_columnar("limit_scale", resolve_scale_limit, |arguments, _| {
        Ok(arguments[0].clone())
    });
    functions.define_columnar("round", resolve_decimal_round, round_decimals);
    functions.define("round", &[Real, Integer], |row| round_real(row.real(0), row.integer(1)));
}

/// Converts both operands to the wider floating-point type, or to `DOUBLE` if neither is one.
fn resolve_real(types: &[DataType]) -> Option<CallTypes> {
    let [left, right] = types else { return None };
    Real.resolve(left).and(Real.resolve(right))?;
    let is_single = types.contains(&DataType::Float32) && !types.contains(&DataType::Float64);
    let result = if is_single { DataType::Float32 } else { DataType::Float64 };
    Some(CallTypes { arguments: vec![result.clone(); 2], result })
}

/// Keeps integers and decimals exact, unless an operand is a floating-point number.
fn resolve_exact(types: &[DataType], kernel: BinaryKernel) -> Option<CallTypes> {
    let real_types = resolve_real(types)?;
    if types.iter().any(DataType::is_floating) {
        return Some(real_types);
    }
    let are_integers = types.iter().all(|operand| Integer.resolve(operand).is_some());
    let convert = |operand: &DataType| match operand {
        _ if are_integers => DataType::Int64,
        DataType::Decimal128(..) => operand.clone(),
        _ => DataType::Decimal128(20, 0),
    };
    resolve_with_kernel(types.iter().map(convert).collect(), kernel)
}

/// Returns the result type that `kernel` has for two `arguments`, if it accepts them.
pub fn resolve_with_kernel(arguments: Vec<DataType>, kernel: BinaryKernel) -> Option<CallTypes> {
    let result = kernel(&new_empty_array(&arguments[0]), &new_empty_array(&arguments[1])).ok()?;
    Some(CallTypes { arguments, result: result.data_type().clone() })
}

/// Applies `kernel` to two `arguments`.
pub fn apply_kernel(kernel: BinaryKernel, arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let result = kernel(&arguments[0], &arguments[1])?;
    if let Some(reals) = result.as_primitive_opt::<Float64Type>() {
        return Ok(Arc::new(reals.unary::<_, Float64Type>(normalize_nan)));
    }
    if let Some(reals) = result.as_primitive_opt::<Float32Type>() {
        return Ok(Arc::new(
            reals.unary::<_, Float32Type>(|real| normalize_nan(real.into()) as f32),
        ));
    }
    Ok(result)
}

fn resolve_decimal_round(types: &[DataType]) -> Option<CallTypes> {
    let [decimal @ DataType::Decimal128(..), digits] = types else { return None };
    let arguments = vec![decimal.clone(), Integer.resolve(digits)?];
    Some(CallTypes { arguments, result: decimal.clone() })
}

/// Rounds a decimal to the scale of the second argument, if that is smaller. Keeps other types.
fn resolve_scale_limit(types: &[DataType]) -> Option<CallTypes> {
    let [number, limit @ DataType::Decimal128(_, max_scale)] = types else { return None };
    let exceeds_limit = matches!(number, DataType::Decimal128(_, scale) if scale > max_scale);
    let result = if exceeds_limit { limit } else { number };
    Some(CallTypes { arguments: vec![result.clone(), limit.clone()], result: result.clone() })
}

fn round_decimals(arguments: &[ArrayRef], result_type: &DataType) -> Result<ArrayRef> {
    let decimals = arguments[0].as_primitive::<Decimal128Type>();
    let scale = i64::from(decimals.scale());
    let pairs = decimals.iter().zip(arguments[1].as_primitive::<Int64Type>());
    let rounded: Decimal128Array = pairs
        .map(|(value, digits)| Some(round_to_power_of_ten(value?, scale.saturating_sub(digits?))))
        .collect();
    Ok(Arc::new(rounded.with_data_type(result_type.clone())))
}

/// Rounds `value` to a multiple of 10^`exponent`, with halves away from zero.
fn round_to_power_of_ten(value: i128, exponent: i64) -> i128 {
    let unit = 10_i128.pow(exponent.clamp(0, 38) as u32);
    (value + value.signum() * (unit / 2)) / unit * unit
}

fn round_real(value: f64, digits: i64) -> f64 {
    let factor = 10_f64.powf(digits.unsigned_abs() as f64);
    let rounded = match digits {
        0.. => (value * factor).round() / factor,
        _ => (value / factor).round() * factor,
    };
    match rounded.is_finite() {
        true => rounded,
        false if digits < 0 && value.is_finite() => 0.0,
        false => value,
    }
}
