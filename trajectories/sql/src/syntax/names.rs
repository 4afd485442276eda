//! Makes identifiers case-insensitive, and names every output column as the user typed it.

use std::{
    collections::{HashMap, HashSet},
    ops::ControlFlow,
};

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, VisitMut, VisitorMut,
};

use super::scope::{create_alias, quote};

/// The spelling of each alias, by its lowercase form.
#[derive(Default)]
pub struct Spellings(HashMap<String, String>);

impl Spellings {
    /// Returns the output names for the engine's column `names`. Repeats get `_1`, `_2` and so on.
    pub fn restore<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<String> {
        let mut used_names = HashSet::new();
        let spellings = names.map(|name| self.0.get(name).map_or(name, String::as_str));
        spellings.map(|spelling| make_unique(spelling, &mut used_names)).collect()
    }
}

/// Lowercases the identifiers in `query`, after giving each unnamed expression its text as an alias.
pub fn normalize_names(query: &mut Query) -> Spellings {
    let mut normalizer = NameNormalizer::default();
    // The outermost select list goes first, so that its spellings take priority.
    let mut body = &mut *query.body;
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    if let SetExpr::Select(select) = body {
        normalizer.name_items(select);
    }
    let _ = query.visit(&mut normalizer);
    normalizer.spellings
}

/// Returns the name of the column that `expression` is, if it is only a column.
pub fn get_column_name(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Identifier(identifier) => Some(&identifier.value),
        Expr::CompoundIdentifier(parts) => Some(&parts.last()?.value),
        Expr::Nested(inner) => get_column_name(inner),
        _ => None,
    }
}

/// Adds `name` to `used_names`, which are lowercase, with a suffix if it is already there.
pub fn make_unique(name: &str, used_names: &mut HashSet<String>) -> String {
    let mut unique = name.to_owned();
    let mut suffix = 0;
    while !used_names.insert(unique.to_lowercase()) {
        suffix += 1;
        unique = format!("{name}_{suffix}");
    }
    unique
}

#[derive(Default)]
struct NameNormalizer {
    spellings: Spellings,
    subquery_names: HashSet<String>,
}

impl NameNormalizer {
    fn record_spelling(&mut self, alias: &Ident) {
        self.spellings.0.entry(alias.value.to_lowercase()).or_insert_with(|| alias.value.clone());
    }

    fn name_items(&mut self, select: &mut Select) {
        let mut used_names = HashSet::new();
        for item in &mut select.projection {
            let (expression, name) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone()),
                SelectItem::UnnamedExpr(expr) => match get_column_name(expr) {
                    Some(name) if used_names.insert(name.to_lowercase()) => continue,
                    Some(name) => (&mut expr.clone(), name.to_owned()),
                    None => (&mut expr.clone(), expr.to_string()),
                },
                _ => continue,
            };
            let alias = quote(&make_unique(&name, &mut used_names));
            self.record_spelling(&alias);
            *item = SelectItem::ExprWithAlias { expr: expression.clone(), alias };
        }
    }

    fn record_column_aliases(&mut self, alias: &TableAlias) {
        alias.columns.iter().for_each(|column| self.record_spelling(&column.name));
    }
}

impl VisitorMut for NameNormalizer {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.record_column_aliases(&cte.alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        // `from trials` is `select * from trials`.
        if select.projection.is_empty() {
            select.projection.push(SelectItem::Wildcard(Default::default()));
        }
        self.name_items(select);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Derived { alias, .. } = relation {
            let alias = alias.get_or_insert_with(|| {
                create_alias(&make_unique("unnamed_subquery", &mut self.subquery_names))
            });
            self.record_column_aliases(alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, identifier: &mut Ident) -> ControlFlow<()> {
        identifier.value = identifier.value.to_lowercase();
        ControlFlow::Continue(())
    }
}
