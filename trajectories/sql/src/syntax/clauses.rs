//! Rewrites the clauses that DataFusion lacks or reads differently.

use std::{mem, ops::ControlFlow};

use anyhow::{Result, bail};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, LimitClause, OrderBy,
    OrderByKind, Query, Select, SelectItem, SetExpr, Visit, visit_expressions,
};

use super::{
    expressions::{create_call, create_function, create_integer},
    macros::{get_primary_name, is_aggregate_call},
    names::get_column_name,
};

/// More rows than any store has.
const UNREACHABLE_LIMIT: i64 = 1 << 50;

/// Returns whether `predicate` holds for any expression in `node`.
fn contains_expression(node: &impl Visit, predicate: impl Fn(&Expr) -> bool) -> bool {
    let visit = |expression: &Expr| match predicate(expression) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    visit_expressions(node, visit).is_break()
}

/// Returns whether `predicate` holds for the primary name and the syntax of any call in `node`.
pub fn contains_call(node: &impl Visit, predicate: impl Fn(&str, &Function) -> bool) -> bool {
    contains_expression(
        node,
        |expression| matches!(expression, Expr::Function(call) if predicate(get_primary_name(&call.name.to_string()), call)),
    )
}

/// Returns whether `query` has an aggregate whose result depends on the order of its input rows.
pub fn depends_on_input_order(query: &Query) -> bool {
    contains_call(query, |name, call| {
        matches!(name, "array_agg" | "string_agg" | "first_value" | "last_value" | "any_value")
            && matches!(&call.args, FunctionArguments::List(list) if list.clauses.is_empty())
    })
}

/// Gives a sorted `subquery` a limit, without which DataFusion drops a sort below an aggregate.
pub fn keep_sort(subquery: &mut Query) {
    if subquery.order_by.is_some() && subquery.limit_clause.is_none() {
        subquery.limit_clause = Some(create_limit(Some(create_integer(UNREACHABLE_LIMIT))));
    }
}

fn create_limit(limit: Option<Expr>) -> LimitClause {
    LimitClause::LimitOffset { limit, offset: None, limit_by: Vec::new() }
}

/// Turns `FETCH FIRST n ROWS ONLY` into `LIMIT n`.
pub fn rewrite_fetch(query: &mut Query) -> Result<()> {
    let Some(fetch) = query.fetch.take() else { return Ok(()) };
    match query.limit_clause.get_or_insert(create_limit(None)) {
        LimitClause::LimitOffset { limit: limit @ None, .. }
            if !fetch.with_ties && !fetch.percent =>
        {
            *limit = fetch.quantity.or(Some(create_integer(1)));
        }
        _ => bail!("`{fetch}` is not supported\nhint: use LIMIT, or QUALIFY with rank()"),
    }
    Ok(())
}

/// Lists the keys of `GROUP BY ALL`. Constants are no keys, so empty input still gives one row.
pub fn expand_group_by_all(select: &mut Select) {
    let GroupByExpr::All(modifiers) = &mut select.group_by else { return };
    let is_key = |item: &SelectItem| {
        contains_expression(item, |expression| get_column_name(expression).is_some())
            && !contains_call(item, |name, call| is_aggregate_call(name) || call.over.is_some())
    };
    let keys = (1..).zip(&select.projection).filter(|(_, item)| is_key(item));
    let positions = keys.map(|(position, _)| create_integer(position)).collect();
    select.group_by = GroupByExpr::Expressions(positions, mem::take(modifiers));
}

/// Turns a scalar subquery that looks up one row into an aggregate, which DataFusion needs in order
/// to run it as a join if it is correlated.
pub fn aggregate_lookup(subquery: &mut Query) {
    let takes_first = subquery.limit_clause == Some(create_limit(Some(create_integer(1))));
    let combines_rows = contains_call(subquery, |name, call| {
        is_aggregate_call(name) || call.over.is_some() || name == "unnest"
    });
    let SetExpr::Select(select) = &mut *subquery.body else { return };
    let is_lookup = select.selection.is_some()
        && select.distinct.is_none()
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
        && (takes_first || subquery.limit_clause.is_none());
    let [SelectItem::ExprWithAlias { expr: value, alias }] = &mut select.projection[..] else {
        return;
    };
    let mut sort_keys = match &subquery.order_by {
        Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) => keys.clone(),
        Some(_) => return,
        None => Vec::new(),
    };
    if !is_lookup || combines_rows {
        return;
    }
    for key in &mut sort_keys {
        if key.expr == create_integer(1)
            || matches!(&key.expr, Expr::Identifier(name) if name.value == alias.value)
        {
            key.expr = value.clone();
        }
    }
    let mut first_value = create_function("first_value", vec![value.clone()]);
    if let FunctionArguments::List(list) = &mut first_value.args
        && !sort_keys.is_empty()
    {
        list.clauses.push(FunctionArgumentClause::OrderBy(sort_keys));
    }
    *value = Expr::Function(first_value);
    if !takes_first {
        *value = create_call(
            "only_value",
            vec![value.clone(), create_call("count", vec![create_integer(1)])],
        );
    }
    subquery.order_by = None;
    subquery.limit_clause = None;
}
