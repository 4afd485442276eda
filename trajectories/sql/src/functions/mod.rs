//! The functions that a query can call.
//!
//! One of DataFusion's is listed here only if it gives DuckDB's answer. Any other is defined in this
//! module or is unknown, so that no name silently means something else.

mod arithmetic;
mod cast;
mod comparison;
mod interval;
mod json;
mod quantile;
mod regexp;
mod scalar;
mod subquery;
mod text;
mod time;

use std::sync::Arc;

use datafusion::{
    error::Result,
    execution::{FunctionRegistry, SessionState, SessionStateDefaults},
};

pub use self::cast::cast_array;
use self::{comparison::ComparisonRewrite, scalar::FunctionSet};

#[rustfmt::skip]
const ENGINE_SCALARS: &[&str] = &[
    "abs", "array_concat", "array_element", "array_has", "array_max", "array_min", "array_slice",
    "array_sort", "array_to_string", "ascii", "btrim", "chr", "coalesce", "concat", "concat_ws",
    "contains", "current_date", "date_trunc", "ends_with", "flatten", "get_field", "greatest",
    "least", "left", "lpad", "ltrim", "make_array", "make_date", "named_struct", "now", "nullif",
    "pi", "random", "repeat", "reverse", "right", "rpad", "rtrim", "starts_with", "strpos", "struct",
    "timezone", "translate",
];

#[rustfmt::skip]
const ENGINE_AGGREGATES: &[&str] = &[
    "any_value", "array_agg", "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "corr",
    "count", "covar_pop", "covar_samp", "first_value", "grouping", "last_value", "max", "min",
    "regr_count", "regr_intercept", "regr_slope", "stddev", "stddev_pop", "string_agg", "sum", "var",
    "var_pop",
];

/// Returns whether `name` is the primary name of a registered aggregate function.
pub fn is_aggregate(name: &str) -> bool {
    ENGINE_AGGREGATES.contains(&name) || matches!(name, "quantile_cont" | "quantile_disc" | "mode")
}

/// Registers every scalar, aggregate and window function in `state`.
pub fn register_functions(state: &mut SessionState) -> Result<()> {
    let mut own_scalars = FunctionSet::default();
    arithmetic::define_functions(&mut own_scalars);
    cast::define_functions(&mut own_scalars);
    interval::define_functions(&mut own_scalars);
    json::define_functions(&mut own_scalars);
    regexp::define_functions(&mut own_scalars);
    subquery::define_functions(&mut own_scalars);
    text::define_functions(&mut own_scalars);
    time::define_functions(&mut own_scalars);

    let mut scalars = SessionStateDefaults::default_scalar_functions();
    scalars.retain(|function| ENGINE_SCALARS.contains(&function.name()));
    for function in scalars.into_iter().chain(own_scalars.into_functions()) {
        let configured = function.inner().with_updated_config(state.config_options());
        state.register_udf(configured.map_or(function, Arc::new))?;
    }
    let mut aggregates = SessionStateDefaults::default_aggregate_functions();
    aggregates.retain(|function| ENGINE_AGGREGATES.contains(&function.name()));
    for function in aggregates.into_iter().chain(quantile::create_functions()) {
        state.register_udaf(function)?;
    }
    for function in SessionStateDefaults::default_window_functions() {
        state.register_udwf(function)?;
    }
    let rewrite =
        ComparisonRewrite { cast: state.udf("cast")?, to_duration: state.udf("to_duration")? };
    state.register_function_rewrite(Arc::new(rewrite))
}
