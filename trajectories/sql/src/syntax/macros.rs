//! Functions that are written in terms of the registered ones: synonyms, defaults and expansions.

use std::ops::ControlFlow;

use anyhow::{Result, bail};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArguments, Value, visit_expressions_mut,
};

use super::parser::create_parser;
use crate::functions::is_aggregate;

/// A function's primary name, and its other names.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("add", &["date_add"]),
    ("arg_max", &["argmax", "max_by"]),
    ("arg_min", &["argmin", "min_by"]),
    ("array_agg", &["list"]),
    ("avg", &["mean"]),
    ("ceil", &["ceiling"]),
    ("coalesce", &["ifnull"]),
    ("count_if", &["countif"]),
    ("date_diff", &["datediff"]),
    ("date_part", &["datepart"]),
    ("date_trunc", &["datetrunc"]),
    ("ends_with", &["suffix"]),
    ("first_value", &["first", "arbitrary"]),
    ("json_extract", &["json_extract_path"]),
    ("json_extract_string", &["json_extract_path_text"]),
    ("last_value", &["last"]),
    ("length", &["len", "char_length", "character_length", "array_length"]),
    ("lower", &["lcase"]),
    ("power", &["pow"]),
    ("quantile_cont", &["percentile_cont"]),
    ("quantile_disc", &["percentile_disc", "quantile"]),
    ("regexp_matches", &["regexp_like"]),
    ("regexp_split_to_array", &["string_split_regex", "str_split_regex"]),
    ("starts_with", &["prefix"]),
    ("stddev", &["stddev_samp"]),
    ("string_agg", &["group_concat", "listagg"]),
    ("string_split", &["split", "str_split", "string_to_array"]),
    ("strlen", &["octet_length"]),
    ("substr", &["substring"]),
    ("upper", &["ucase"]),
    ("var", &["variance", "var_samp"]),
];

/// The parts of a time that are also functions, as in `year(started_at)`.
#[rustfmt::skip]
const TIME_PARTS: &[&str] = &[
    "year", "isoyear", "quarter", "month", "week", "weekofyear", "day", "dayofmonth", "dayofweek",
    "weekday", "isodow", "dayofyear", "hour", "minute", "second", "millisecond", "microsecond",
];

/// A name, an argument count and a body. A body calls only registered functions, and the call's
/// `DISTINCT`, `ORDER BY`, `FILTER` and `OVER` apply to each aggregate in it.
#[rustfmt::skip]
const MACROS: &[(&str, usize, &str)] = &[
    ("arg_max", 2, "first_value($1 order by $2 desc) filter ($1 is not null and $2 is not null)"),
    ("arg_min", 2, "first_value($1 order by $2) filter ($1 is not null and $2 is not null)"),
    ("array_sort", 1, "array_sort($1, 'ASC', 'NULLS LAST')"),
    ("array_to_string", 2, "array_to_string(\"cast\"($1, null::varchar[]), $2)"),
    ("avg", 1, "avg(to_real($1))"),
    ("corr", 2, "case when regr_count($1, $2) > 0 then coalesce(corr($1, $2), real_divide(0, 0)) end"),
    ("count", 0, "count(*)"),
    ("count", 1, "count($1)"),
    ("count_if", 1, "narrow_sum(sum(widen_summand(to_boolean($1))))"),
    ("date", 1, "\"cast\"($1, null::date)"),
    ("date_trunc", 2, "date_trunc($1, to_time_point($2))"),
    ("dayname", 1, "strftime($1, '%A')"),
    ("if", 3, "case when $1 then $2 else $3 end"),
    ("json_array_length", 1, "json_array_length($1, '$')"),
    ("json_array_length", 2, "json_array_length($1, $2)"),
    ("json_keys", 1, "json_keys($1, '$')"),
    ("json_keys", 2, "json_keys($1, $2)"),
    ("json_type", 1, "json_type($1, '$')"),
    ("json_type", 2, "json_type($1, $2)"),
    ("list_sort", 1, "array_sort($1, 'ASC', 'NULLS LAST')"),
    ("log", 1, "log10($1)"),
    ("log", 2, "real_divide(log10($2), log10($1))"),
    ("median", 1, "quantile_cont(to_real($1), 0.5)"),
    ("monthname", 1, "strftime($1, '%B')"),
    ("quantile_cont", 2, "quantile_cont(to_real($1), $2)"),
    ("regexp_extract", 2, "regexp_extract($1, regex_pattern($2, ''), 0)"),
    ("regexp_extract", 3, "regexp_extract($1, regex_pattern($2, ''), $3)"),
    ("regexp_extract", 4, "regexp_extract($1, regex_pattern($2, $4), $3)"),
    ("regexp_extract_all", 2, "regexp_extract_all($1, regex_pattern($2, ''), 0)"),
    ("regexp_extract_all", 3, "regexp_extract_all($1, regex_pattern($2, ''), $3)"),
    ("regexp_extract_all", 4, "regexp_extract_all($1, regex_pattern($2, $4), $3)"),
    ("regexp_full_match", 2, "regexp_matches($1, regex_pattern('^(?:' || $2 || ')$', ''))"),
    ("regexp_full_match", 3, "regexp_matches($1, regex_pattern('^(?:' || $2 || ')$', $3))"),
    ("regexp_matches", 2, "regexp_matches($1, regex_pattern($2, ''))"),
    ("regexp_matches", 3, "regexp_matches($1, regex_pattern($2, $3))"),
    ("regexp_replace", 3, "regexp_replace($1, regex_pattern($2, ''), $3, '')"),
    ("regexp_replace", 4, "regexp_replace($1, regex_pattern($2, $4), $3, $4)"),
    ("regexp_split_to_array", 2, "regexp_split_to_array($1, regex_pattern($2, ''))"),
    ("regr_slope", 2, "case when regr_count($1, $2) > 0 then coalesce(regr_slope($1, $2), real_divide(0, 0)) end"),
    ("round", 1, "round($1, 0)"),
    ("round", 2, "round($1, $2)"),
    ("string_agg", 1, "string_agg($1, ',')"),
    ("string_agg", 2, "string_agg($1, $2)"),
    ("substr", 2, "\"substr\"($1, $2, 4294967296)"),
    ("substr", 3, "\"substr\"($1, $2, $3)"),
    ("sum", 1, "narrow_sum(sum(widen_summand($1)))"),
    ("to_days", 1, "multiply(interval '1 day', $1)"),
    ("to_hours", 1, "multiply(interval '1 hour', $1)"),
    ("to_minutes", 1, "multiply(interval '1 minute', $1)"),
    ("to_seconds", 1, "multiply(interval '1 second', $1)"),
];

/// Returns the primary name of the function `name`.
pub fn get_primary_name(name: &str) -> &str {
    SYNONYMS.iter().find(|(_, others)| others.contains(&name)).map_or(name, |(primary, _)| primary)
}

/// Returns whether a call of `name` aggregates rows.
pub fn is_aggregate_call(name: &str) -> bool {
    let name = get_primary_name(name);
    is_aggregate(name) || matches!(name, "arg_max" | "arg_min" | "count_if" | "median")
}

/// Returns the function names that this module adds.
pub fn list_macro_names() -> impl Iterator<Item = &'static str> {
    let synonyms = SYNONYMS.iter().flat_map(|(_, others)| others.iter().copied());
    MACROS.iter().map(|(name, ..)| *name).chain(synonyms).chain(TIME_PARTS.iter().copied())
}

/// Expands `call`, whose primary name is `name`. Returns `None` if `name` is no macro.
pub fn expand_macro(name: &str, arguments: &[Expr], call: &Function) -> Result<Option<Expr>> {
    let mut overloads = MACROS.iter().filter(|(candidate, ..)| *candidate == name).peekable();
    let body = if TIME_PARTS.contains(&name) && arguments.len() == 1 {
        format!("date_part('{name}', $1)")
    } else if overloads.peek().is_none() {
        return Ok(None);
    } else if let Some((.., body)) = overloads.find(|(_, count, _)| *count == arguments.len()) {
        (*body).to_owned()
    } else {
        bail!("`{name}` is not defined for {} arguments", arguments.len());
    };
    let mut expansion = create_parser(&body)?.parse_expr()?;
    // Children are visited first, so the substituted arguments are not visited.
    let _ = visit_expressions_mut(&mut expansion, |expression| {
        match expression {
            Expr::Function(function) if is_aggregate(&function.name.to_string()) => {
                copy_clauses(call, function)
            }
            Expr::Value(literal) => {
                if let Value::Placeholder(placeholder) = &literal.value
                    && let Ok(number) = placeholder[1..].parse::<usize>()
                {
                    *expression = arguments[number - 1].clone();
                }
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(Some(expansion))
}

fn copy_clauses(call: &Function, aggregate: &mut Function) {
    aggregate.over = call.over.clone();
    aggregate.null_treatment = call.null_treatment;
    aggregate.filter = match (call.filter.clone(), aggregate.filter.take()) {
        (Some(left), Some(right)) => {
            Some(Expr::BinaryOp { left, op: BinaryOperator::And, right }.into())
        }
        (left, right) => left.or(right),
    };
    if let (FunctionArguments::List(source), FunctionArguments::List(target)) =
        (&call.args, &mut aggregate.args)
    {
        target.duplicate_treatment = source.duplicate_treatment;
        target.clauses.extend(source.clauses.iter().cloned());
    }
}
