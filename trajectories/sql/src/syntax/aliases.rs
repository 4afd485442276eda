//! Resolves select-list aliases as DuckDB does.
//!
//! An alias can be used in later items and in `WHERE`. If an input column has the same name, the
//! name means the column, except as a whole `ORDER BY` key and as an ungrouped name in `HAVING`.

use std::{
    collections::{HashMap, HashSet},
    ops::ControlFlow,
};

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, OrderByExpr, Query, Select, SelectItem, VisitMut, VisitorMut,
};

use super::{
    clauses::contains_call,
    macros::is_aggregate_call,
    names::get_column_name,
    scope::{Inputs, get_item_name},
};

/// Rewrites the uses of aliases and of `USING` keys in `select`, all of whose items have aliases,
/// and in its `sort_keys`.
pub fn resolve_aliases(select: &mut Select, sort_keys: &mut [OrderByExpr], inputs: &Inputs) {
    // Aliases that no input column hides, with their expressions.
    let mut definitions: HashMap<String, Expr> = HashMap::new();
    // Aliases that an input column hides, with that column.
    let mut hidden: HashMap<String, Expr> = HashMap::new();
    let mut all_aliases: HashMap<String, Expr> = HashMap::new();
    for item in &mut select.projection {
        let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
        let is_own_column = get_column_name(expr) == Some(&alias.value);
        replace_identifiers(expr, |name, _| {
            definitions.get(name).cloned().or_else(|| inputs.find_key(name))
        });
        all_aliases.insert(alias.value.clone(), expr.clone());
        if let Some(column) = inputs.find_column(&alias.value) {
            let column = if is_own_column { &*expr } else { column };
            hidden.insert(alias.value.clone(), column.clone());
        } else if !contains_call(expr, |name, _| name == "random") {
            // A copy of `random()` would have another value.
            definitions.insert(alias.value.clone(), expr.clone());
        }
    }
    let find_definition =
        |name: &str, _| definitions.get(name).cloned().or_else(|| inputs.find_key(name));
    let find_column = |name: &str, _| hidden.get(name).cloned().or_else(|| inputs.find_key(name));
    replace_identifiers(&mut select.selection, find_definition);
    replace_identifiers(&mut select.named_window, find_definition);
    replace_identifiers(&mut select.qualify, find_column);

    let mut grouped_names = HashSet::new();
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        grouped_names.extend(keys.iter().filter_map(get_column_name).map(str::to_owned));
        replace_identifiers(keys, find_column);
    }
    replace_identifiers(&mut select.having, |name, is_in_aggregate| {
        let means_column = is_in_aggregate || grouped_names.contains(name);
        find_column(name, is_in_aggregate)
            .filter(|_| means_column)
            .or_else(|| all_aliases.get(name).cloned())
    });
    let output_names: HashSet<&str> = select.projection.iter().filter_map(get_item_name).collect();
    for key in sort_keys {
        if !get_column_name(&key.expr).is_some_and(|name| output_names.contains(name)) {
            replace_identifiers(&mut key.expr, find_column);
        }
    }
    replace_identifiers(&mut select.distinct, |name, _| inputs.find_key(name));
}

/// Replaces the unqualified names in `node`, outside its subqueries. `get_replacement` gets each
/// name, and whether it is inside an aggregate call.
pub fn replace_identifiers(
    node: &mut impl VisitMut,
    get_replacement: impl Fn(&str, bool) -> Option<Expr>,
) {
    let _ =
        node.visit(&mut IdentifierReplacer { get_replacement, query_depth: 0, aggregate_depth: 0 });
}

struct IdentifierReplacer<F> {
    get_replacement: F,
    query_depth: usize,
    aggregate_depth: usize,
}

fn is_aggregate(expression: &Expr) -> bool {
    matches!(expression, Expr::Function(call) if is_aggregate_call(&call.name.to_string()))
}

impl<F: Fn(&str, bool) -> Option<Expr>> VisitorMut for IdentifierReplacer<F> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.query_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.query_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        self.aggregate_depth += usize::from(is_aggregate(expression));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        self.aggregate_depth -= usize::from(is_aggregate(expression));
        if self.query_depth == 0
            && let Expr::Identifier(identifier) = expression
            && let Some(replacement) =
                (self.get_replacement)(&identifier.value, self.aggregate_depth > 0)
        {
            *expression = replacement;
        }
        ControlFlow::Continue(())
    }
}
