//! The check that a scalar subquery has at most one row.

use anyhow::ensure;
use datafusion::arrow::{
    array::AsArray,
    datatypes::{DataType, Int64Type},
};

use super::scalar::{CallTypes, FunctionSet};

/// Defines `only_value(value, row_count)`, which returns `value` and fails if `row_count` exceeds 1.
pub fn define_functions(functions: &mut FunctionSet) {
    let resolve = |types: &[DataType]| {
        let [value, DataType::Int64] = types else { return None };
        Some(CallTypes { arguments: types.to_vec(), result: value.clone() })
    };
    functions.define_columnar("only_value", resolve, |arguments, _| {
        ensure!(
            arguments[1].as_primitive::<Int64Type>().iter().flatten().all(|row_count| row_count <= 1),
            "a subquery that is used as a value has more than one row\nhint: aggregate it, or add ORDER BY and LIMIT 1"
        );
        Ok(arguments[0].clone())
    });
}
