//! Expands `*`, and gives the columns of a select list distinct names.

use std::{collections::HashSet, mem};

use anyhow::{Context, Result, bail, ensure};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};

use super::{
    names::{get_column_name, make_unique},
    scope::{InputColumn, Inputs, get_last_part, quote},
};

/// Replaces each wildcard of `select` with its columns. A repeated name gets `_1`, `_2` and so on,
/// and `sort_keys` follow an alias that is renamed.
pub fn expand_wildcards(
    select: &mut Select,
    sort_keys: &mut [OrderByExpr],
    inputs: &Inputs,
) -> Result<()> {
    let mut used_names = HashSet::new();
    for item in mem::take(&mut select.projection) {
        let mut is_alias = false;
        let columns = match item {
            SelectItem::Wildcard(options) => apply_options(&inputs.columns, &options)?,
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                let name = get_last_part(&name);
                let relation = inputs.relations.iter().find(|(relation, _)| relation == name);
                let (_, columns) =
                    relation.with_context(|| format!("there is no table `{name}` in FROM"))?;
                apply_options(columns, &options)?
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                is_alias = true;
                vec![InputColumn { name: alias.value, expression: expr }]
            }
            SelectItem::UnnamedExpr(ref expression)
                if let Some(name) = get_column_name(expression) =>
            {
                vec![InputColumn { name: name.to_owned(), expression: expression.clone() }]
            }
            other => bail!("`{other}` is not supported in a select list"),
        };
        for column in columns {
            let alias = quote(&make_unique(&column.name, &mut used_names));
            for key in sort_keys.iter_mut().filter(|_| is_alias) {
                if matches!(&key.expr, Expr::Identifier(name) if name.value == column.name) {
                    key.expr = Expr::Identifier(alias.clone());
                }
            }
            select.projection.push(SelectItem::ExprWithAlias { expr: column.expression, alias });
        }
    }
    ensure!(!select.projection.is_empty(), "the select list has no columns");
    Ok(())
}

/// Returns `columns` after the `EXCLUDE` and `REPLACE` of `options`.
fn apply_options(
    columns: &[InputColumn],
    options: &WildcardAdditionalOptions,
) -> Result<Vec<InputColumn>> {
    let check_name = |name: &str| {
        let names = columns.iter().map(|column| column.name.as_str());
        ensure!(
            names.clone().any(|known| known == name),
            "there is no column `{name}`\nhint: {}",
            factory_input::suggest(name, names)
        );
        Ok(())
    };
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let mut kept = columns.to_vec();
    for name in excluded {
        ensure!(
            name.0.len() == 1,
            "EXCLUDE takes no qualified name such as `{name}`\nhint: write `table.* exclude (column)`"
        );
        check_name(get_last_part(name))?;
        kept.retain(|column| column.name != get_last_part(name));
    }
    for replacement in options.opt_replace.iter().flat_map(|replace| &replace.items) {
        check_name(&replacement.column_name.value)?;
        if let Some(column) =
            kept.iter_mut().find(|column| column.name == replacement.column_name.value)
        {
            column.expression = replacement.expr.clone();
        }
    }
    Ok(kept)
}
