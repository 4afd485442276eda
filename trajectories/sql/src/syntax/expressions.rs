//! Replaces operators, casts and calls with calls of the functions that have DuckDB's semantics.

use std::mem;

use anyhow::{Result, bail, ensure};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, CeilFloorKind, DataType, DateTimeField, ExactNumberInfo, Expr,
    Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, OrderBySort, TimezoneInfo, TrimWhereField, UnaryOperator,
    Value,
};

use super::macros::{expand_macro, get_primary_name, is_aggregate_call};

/// Unicode's space separators, which `trim` removes by default.
const SPACES: &str = " \u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{2007}\u{2008}\u{2009}\u{200a}\u{202f}\u{205f}\u{3000}";
const MAX_DECIMAL_LITERAL_DIGITS: usize = 18;

/// Rewrites `expression`, whose children have been rewritten.
pub fn rewrite_expression(expression: &mut Expr) -> Result<()> {
    *expression = match mem::replace(expression, Expr::value(Value::Null)) {
        Expr::BinaryOp { left, op, right } => rewrite_operator(*left, op, *right)?,
        Expr::Function(function) => rewrite_call(function)?,
        Expr::Cast { kind, expr, data_type, format: None } => rewrite_cast(kind, *expr, data_type),
        Expr::TypedString(literal) => {
            rewrite_cast(CastKind::Cast, Expr::Value(literal.value), literal.data_type)
        }
        Expr::Extract { field, expr, .. } => {
            let unit = create_text(field.to_string().trim_matches('\''));
            rewrite_call(create_function("date_part", vec![unit, *expr]))?
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            create_call("floor", vec![*expr])
        }
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            create_call("ceil", vec![*expr])
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let start = substring_from.map_or(create_integer(1), |start| *start);
            let arguments = [*expr, start].into_iter().chain(substring_for.map(|length| *length));
            rewrite_call(create_function("substr", arguments.collect()))?
        }
        Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                Some(TrimWhereField::Both) | None => "btrim",
            };
            let characters = trim_what
                .map(|what| *what)
                .into_iter()
                .chain(trim_characters.into_iter().flatten());
            rewrite_call(create_function(name, [*expr].into_iter().chain(characters).collect()))?
        }
        Expr::SimilarTo { negated, expr, pattern, escape_char: None } => negate_if(
            negated,
            rewrite_call(create_function("regexp_full_match", vec![*expr, *pattern]))?,
        ),
        Expr::Value(literal) if matches!(literal.value, Value::HexStringLiteral(_)) => {
            bail!("hexadecimal literals are not supported")
        }
        // `interval (n) day`, where a fraction is dropped.
        Expr::Interval(mut interval) if is_computed_count(&interval.value) => {
            let count = mem::replace(&mut *interval.value, create_integer(1));
            let count = match interval.leading_field {
                Some(DateTimeField::Second | DateTimeField::Seconds) => count,
                _ => create_call("trunc", vec![count]),
            };
            create_call("multiply", vec![Expr::Interval(interval), count])
        }
        other => other,
    };
    if let Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } =
        expression
    {
        let escape = escape_char.take().map_or(create_text(""), |escape| *escape);
        **pattern = create_call("like_pattern", vec![(**pattern).clone(), escape]);
    }
    Ok(())
}

fn is_computed_count(count: &Expr) -> bool {
    match count {
        Expr::Value(literal) => {
            matches!(&literal.value, Value::Number(digits, _) if digits.contains('.'))
        }
        other => matches!(other, Expr::Nested(_)),
    }
}

fn rewrite_operator(left: Expr, operator: BinaryOperator, right: Expr) -> Result<Expr> {
    use BinaryOperator::*;
    let name = match operator {
        Plus => "add",
        Minus => "subtract",
        Multiply => "multiply",
        Divide => "real_divide",
        DuckIntegerDivide => "divide",
        Modulo => "mod",
        // The parser's name for `^`.
        BitwiseXor => "power",
        Arrow => "json_extract",
        LongArrow => "json_extract_string",
        PGRegexMatch | PGRegexNotMatch | PGRegexIMatch | PGRegexNotIMatch => {
            let options =
                if matches!(operator, PGRegexIMatch | PGRegexNotIMatch) { "i" } else { "" };
            let call = create_function("regexp_matches", vec![left, right, create_text(options)]);
            let is_negated = matches!(operator, PGRegexNotMatch | PGRegexNotIMatch);
            return Ok(negate_if(is_negated, rewrite_call(call)?));
        }
        StringConcat => {
            let [left, right] = [left, right].map(convert_to_text).map(Box::new);
            return Ok(Expr::BinaryOp { left, op: operator, right });
        }
        Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | BitwiseAnd | BitwiseOr => {
            return Ok(Expr::BinaryOp { left: left.into(), op: operator, right: right.into() });
        }
        _ => bail!("the operator `{operator}` is not supported"),
    };
    Ok(create_call(name, vec![type_decimal_literal(left), type_decimal_literal(right)]))
}

fn rewrite_cast(kind: CastKind, value: Expr, data_type: DataType) -> Expr {
    let data_type = match data_type {
        DataType::Decimal(ExactNumberInfo::None) | DataType::Numeric(ExactNumberInfo::None) => {
            DataType::Decimal(ExactNumberInfo::PrecisionAndScale(18, 3))
        }
        DataType::Datetime(_) => DataType::Timestamp(None, TimezoneInfo::None),
        DataType::JSON => DataType::Text,
        other => other,
    };
    let name =
        if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { "try_cast" } else { "cast" };
    let target = create_engine_cast(Expr::value(Value::Null), data_type);
    create_call(name, vec![type_decimal_literal(value), target])
}

fn rewrite_call(mut call: Function) -> Result<Expr> {
    let typed_name = call.name.to_string();
    let mut name = get_primary_name(typed_name.trim_matches('"'));
    let FunctionArguments::List(list) = &mut call.args else { return Ok(Expr::Function(call)) };
    let get_expression = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression.clone()),
        _ => None,
    };
    let Some(mut arguments) = list.args.iter().map(get_expression).collect::<Option<Vec<_>>>()
    else {
        ensure!(name == "count", "`{name}` takes neither `*` nor named arguments");
        return Ok(Expr::Function(call));
    };
    let has_clauses =
        list.duplicate_treatment.is_some() || !list.clauses.is_empty() || call.filter.is_some();
    ensure!(
        is_aggregate_call(name) || !has_clauses || call.over.is_some(),
        "`{name}` is no aggregate function, so it takes no DISTINCT, ORDER BY or FILTER"
    );
    if let [order] = &call.within_group[..] {
        if name == "string_agg" {
            list.clauses.push(FunctionArgumentClause::OrderBy(vec![order.clone()]));
        } else {
            if order.options.sort == Some(OrderBySort::Desc) {
                arguments = arguments.into_iter().map(negate_number).collect();
            }
            arguments.insert(0, order.expr.clone());
        }
        call.within_group.clear();
    }
    match (name, &mut arguments[..]) {
        ("concat" | "concat_ws", all) => {
            all.iter_mut().for_each(|text| *text = convert_to_text(text.clone()))
        }
        // With DISTINCT, the argument must stay identical to the sort key.
        ("string_agg", [text, ..]) if list.duplicate_treatment.is_none() => {
            *text = convert_to_text(text.clone())
        }
        ("sum", [number]) => *number = type_decimal_literal(number.clone()),
        ("round", [number, digits @ ..]) => {
            *number = type_decimal_literal(number.clone());
            // A constant number of digits is also the scale of a decimal result.
            if let Ok(scale @ 0..=38) =
                digits.first().map_or(Ok(0), |digits| digits.to_string().parse())
            {
                let decimal = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, scale));
                let target = create_engine_cast(Expr::value(Value::Null), decimal);
                *number = create_call("limit_scale", vec![number.clone(), target]);
            }
        }
        ("btrim" | "ltrim" | "rtrim", [_]) => arguments.push(create_text(SPACES)),
        // The only part that is no integer.
        ("date_part", [unit, _]) if unit.to_string().eq_ignore_ascii_case("'epoch'") => {
            name = "epoch";
            arguments.remove(0);
        }
        ("quantile_cont" | "quantile_disc", [value, Expr::Array(fractions)]) => {
            let create_quantile =
                |fraction: &Expr| build_call(name, vec![value.clone(), fraction.clone()], &call);
            let quantiles = fractions.elem.iter().map(create_quantile).collect::<Result<_>>()?;
            return Ok(create_call("make_array", quantiles));
        }
        _ => {}
    }
    build_call(name, arguments, &call)
}

/// Returns a call of `name` with `arguments` and the clauses of `call`, expanded if it is a macro.
fn build_call(name: &str, arguments: Vec<Expr>, call: &Function) -> Result<Expr> {
    if let Some(expansion) = expand_macro(name, &arguments, call)? {
        ensure!(call.over.is_none() || is_aggregate_call(name), "`{name}` is no window function");
        return Ok(expansion);
    }
    let mut function = call.clone();
    function.name = ObjectName::from(Ident::new(name));
    if let FunctionArguments::List(list) = &mut function.args {
        list.args = wrap_arguments(arguments);
    }
    Ok(Expr::Function(function))
}

/// Makes a literal such as `0.1` an exact decimal. Elsewhere it stays a `DOUBLE`, because
/// DataFusion would convert the floats that it meets to decimals.
fn type_decimal_literal(expression: Expr) -> Expr {
    let text = match &expression {
        Expr::Nested(inner) => return type_decimal_literal((**inner).clone()),
        Expr::Value(_) => expression.to_string(),
        Expr::UnaryOp { expr, .. } if matches!(**expr, Expr::Value(_)) => expression.to_string(),
        _ => return expression,
    };
    let Some((whole, fraction)) = text.trim_start_matches('-').split_once('.') else {
        return expression;
    };
    let precision = whole.len() + fraction.len();
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    if !is_plain || precision > MAX_DECIMAL_LITERAL_DIGITS {
        return expression;
    }
    let size = ExactNumberInfo::PrecisionAndScale(precision as u64, fraction.len() as i64);
    create_engine_cast(create_text(&text), DataType::Decimal(size))
}

fn convert_to_text(value: Expr) -> Expr {
    create_call("to_text", vec![type_decimal_literal(value)])
}

fn negate_number(number: Expr) -> Expr {
    create_call("multiply", vec![number, Expr::value(Value::Number("-1e0".to_owned(), false))])
}

fn negate_if(is_negated: bool, condition: Expr) -> Expr {
    if is_negated {
        Expr::UnaryOp { op: UnaryOperator::Not, expr: condition.into() }
    } else {
        condition
    }
}

fn create_engine_cast(value: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: value.into(), data_type, format: None }
}

fn create_text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

/// Returns the literal `number`.
pub fn create_integer(number: i64) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

/// Returns the expression `name(arguments)`.
pub fn create_call(name: &str, arguments: Vec<Expr>) -> Expr {
    Expr::Function(create_function(name, arguments))
}

/// Returns the call `name(arguments)`, without clauses.
pub fn create_function(name: &str, arguments: Vec<Expr>) -> Function {
    let list = FunctionArgumentList {
        duplicate_treatment: None,
        args: wrap_arguments(arguments),
        clauses: Vec::new(),
    };
    Function {
        name: ObjectName::from(Ident::new(name)),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(list),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }
}

fn wrap_arguments(arguments: Vec<Expr>) -> Vec<FunctionArg> {
    arguments
        .into_iter()
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .collect()
}
