//! Lists the columns that a `FROM` clause provides, and turns `USING` and `NATURAL` into `ON`.
//!
//! DataFusion takes a `USING` key from one side, even where an outer join leaves that side null.

use anyhow::{Context, Result, bail};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, JoinConstraint, JoinOperator,
    ObjectName, SelectItem, SetExpr, SetQuantifier, TableAlias, TableAliasColumnDef, TableFactor,
    TableWithJoins,
};
use factory_store::Table;

use super::{aliases::replace_identifiers, expressions::create_call, names::get_column_name};

/// A name, and the expression that it stands for.
#[derive(Clone)]
pub struct InputColumn {
    pub name: String,
    pub expression: Expr,
}

/// The columns of a `FROM` clause.
#[derive(Default)]
pub struct Inputs {
    /// What `*` selects. The key of a `USING` join is there once.
    pub columns: Vec<InputColumn>,
    /// Each relation's name, and what `name.*` selects.
    pub relations: Vec<(String, Vec<InputColumn>)>,
    /// The names of the keys of `USING` joins.
    pub key_names: Vec<String>,
}

impl Inputs {
    /// Returns the expression for the first column called `name`.
    pub fn find_column(&self, name: &str) -> Option<&Expr> {
        self.columns.iter().find(|column| column.name == name).map(|column| &column.expression)
    }

    /// Returns the expression for `name`, if it is the key of a `USING` join and no other column.
    pub fn find_key(&self, name: &str) -> Option<Expr> {
        let is_unique = self.columns.iter().filter(|column| column.name == name).count() == 1;
        let is_key = self.key_names.iter().any(|key| key == name);
        self.find_column(name).filter(|_| is_key && is_unique).cloned()
    }

    fn append(&mut self, other: Self) {
        self.columns.extend(other.columns);
        self.relations.extend(other.relations);
        self.key_names.extend(other.key_names);
    }

    /// Adds the columns of `right`, and replaces the constraint of `operator` with an `ON` condition.
    fn join(&mut self, mut right: Self, operator: &mut JoinOperator) -> Result<()> {
        use JoinOperator::*;
        let keeps_right_rows = matches!(operator, Right(_) | RightOuter(_) | FullOuter(_));
        let is_full = matches!(operator, FullOuter(_));
        let hides_right = matches!(operator, Semi(_) | Anti(_));
        // DataFusion knows only the `LEFT` spelling of these.
        match operator {
            Semi(constraint) => *operator = LeftSemi(constraint.clone()),
            Anti(constraint) => *operator = LeftAnti(constraint.clone()),
            RightSemi(_) | RightAnti(_) | LeftSemi(_) | LeftAnti(_) => {
                bail!("write SEMI JOIN or ANTI JOIN, without a side")
            }
            _ => {}
        }
        let (Join(constraint)
        | Inner(constraint)
        | Left(constraint)
        | LeftOuter(constraint)
        | Right(constraint)
        | RightOuter(constraint)
        | FullOuter(constraint)
        | CrossJoin(constraint)
        | LeftSemi(constraint)
        | LeftAnti(constraint)) = operator
        else {
            bail!("this kind of join is not supported");
        };
        let key_names: Vec<String> = match constraint {
            JoinConstraint::Using(names) => {
                names.iter().map(|name| get_last_part(name).to_owned()).collect()
            }
            JoinConstraint::Natural => {
                let names = self.columns.iter().map(|column| column.name.clone());
                names.filter(|name| right.find_column(name).is_some()).collect()
            }
            JoinConstraint::On(condition) => {
                let find_key = |name: &str, _| {
                    self.find_key(name).filter(|_| right.find_column(name).is_none())
                };
                replace_identifiers(condition, find_key);
                Vec::new()
            }
            JoinConstraint::None => Vec::new(),
        };
        let mut equalities = Vec::new();
        for name in &key_names {
            let left_index = find_only_index(&self.columns, name)?;
            let left_key = &mut self.columns[left_index].expression;
            let right_key = right.columns.remove(find_only_index(&right.columns, name)?).expression;
            equalities.push(combine(left_key.clone(), BinaryOperator::Eq, right_key.clone()));
            if is_full {
                *left_key = create_call("coalesce", vec![left_key.clone(), right_key]);
            } else if keeps_right_rows {
                *left_key = right_key;
            }
        }
        if let Some(condition) =
            equalities.into_iter().reduce(|all, next| combine(all, BinaryOperator::And, next))
        {
            *constraint = JoinConstraint::On(condition);
        }
        self.key_names.extend(key_names);
        if !hides_right {
            self.append(right);
        }
        Ok(())
    }
}

fn combine(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

fn find_only_index(columns: &[InputColumn], name: &str) -> Result<usize> {
    let first = columns.iter().position(|column| column.name == name);
    let last = columns.iter().rposition(|column| column.name == name);
    first.filter(|_| first == last).with_context(|| {
        format!("each side of the join must have exactly one column `{name}`\nhint: join with ON")
    })
}

/// The common table expressions that are visible, innermost last, each with its column names.
#[derive(Default)]
pub struct Scope {
    ctes: Vec<(String, Vec<String>)>,
    /// The store's tables that have been referred to.
    pub tables: Vec<Table>,
}

impl Scope {
    /// Returns the number of visible common table expressions.
    pub fn cte_count(&self) -> usize {
        self.ctes.len()
    }

    /// Makes the common table expression `alias`, defined by `body`, visible.
    pub fn push_cte(&mut self, alias: &TableAlias, body: &SetExpr) {
        self.ctes.push((alias.name.value.clone(), rename_columns(list_output_names(body), alias)));
    }

    /// Keeps only the first `cte_count` common table expressions.
    pub fn truncate(&mut self, cte_count: usize) {
        self.ctes.truncate(cte_count);
    }

    /// Returns the columns of `from`, whose subqueries must have had their wildcards expanded.
    pub fn resolve_from(&mut self, from: &mut [TableWithJoins]) -> Result<Inputs> {
        let mut all_inputs = Inputs::default();
        for table in from {
            let mut inputs = self.resolve_relation(&mut table.relation)?;
            for join in &mut table.joins {
                inputs.join(self.resolve_relation(&mut join.relation)?, &mut join.join_operator)?;
            }
            all_inputs.append(inputs);
        }
        Ok(all_inputs)
    }

    fn resolve_relation(&mut self, relation: &mut TableFactor) -> Result<Inputs> {
        parse_unnest(relation);
        let has_engine_names = match relation {
            TableFactor::Table { name, args: None, .. } => {
                self.find_cte(get_last_part(name)).is_none()
            }
            TableFactor::Derived { subquery, .. } => matches!(*subquery.body, SetExpr::Select(_)),
            _ => false,
        };
        let (default_name, names, alias) = match relation {
            TableFactor::Table { name, alias, args: None, sample: None, .. } => {
                (get_last_part(name), self.resolve_table(name)?, alias)
            }
            TableFactor::Table {
                name,
                alias,
                args: Some(_),
                sample: None,
                with_ordinality: false,
                ..
            } if matches!(get_last_part(name), "range" | "generate_series") => {
                (get_last_part(name), vec![get_last_part(name).to_owned()], alias)
            }
            TableFactor::UNNEST { alias, .. } => ("unnest", vec!["unnest".to_owned()], alias),
            TableFactor::Derived { subquery, alias, sample: None, .. } => {
                ("", list_output_names(&subquery.body), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.resolve_from(std::slice::from_mut(table_with_joins));
            }
            other => bail!(
                "`{:.60}` is not supported in FROM\nhint: a query reads the store's tables, subqueries, range() and unnest()",
                other.to_string()
            ),
        };
        let alias = alias.get_or_insert_with(|| create_alias(default_name));
        let names = rename_columns(names, alias);
        // DataFusion has other default names, and needs a column list to be complete.
        if !has_engine_names || !alias.columns.is_empty() {
            let define_column =
                |name: &String| TableAliasColumnDef { name: quote(name), data_type: None };
            alias.columns = names.iter().map(define_column).collect();
        }
        let create_column = |name: String| InputColumn {
            expression: Expr::CompoundIdentifier(vec![alias.name.clone(), quote(&name)]),
            name,
        };
        let columns: Vec<InputColumn> = names.into_iter().map(create_column).collect();
        Ok(Inputs {
            relations: vec![(alias.name.value.clone(), columns.clone())],
            columns,
            key_names: Vec::new(),
        })
    }

    fn find_cte(&self, name: &str) -> Option<&[String]> {
        self.ctes.iter().rfind(|(cte_name, _)| cte_name == name).map(|(_, names)| &names[..])
    }

    /// Returns the column names of the table `name`.
    fn resolve_table(&mut self, name: &ObjectName) -> Result<Vec<String>> {
        let name = get_last_part(name);
        if let Some(names) = self.find_cte(name) {
            return Ok(names.to_vec());
        }
        let table_names: Vec<String> = Table::ALL.iter().map(Table::to_string).collect();
        let Some(index) = table_names.iter().position(|table_name| table_name == name) else {
            let cte_names = self.ctes.iter().map(|(cte_name, _)| cte_name);
            let hint = factory_input::suggest(
                name,
                table_names.iter().chain(cte_names).map(String::as_str),
            );
            bail!("there is no table `{name}`\nhint: {hint}");
        };
        let table = Table::ALL[index];
        if !self.tables.contains(&table) {
            self.tables.push(table);
        }
        Ok(table.fields().iter().map(|field| field.name().clone()).collect())
    }
}

/// Replaces `relation` if it is a call of `unnest`, which the parser reads as a table function.
fn parse_unnest(relation: &mut TableFactor) {
    if let TableFactor::Table { name, alias, args: Some(arguments), with_ordinality, .. } = relation
        && get_last_part(name) == "unnest"
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(list))] = &arguments.args[..]
    {
        *relation = TableFactor::UNNEST {
            alias: alias.take(),
            array_exprs: vec![list.clone()],
            with_offset: false,
            with_offset_alias: None,
            with_ordinality: *with_ordinality,
        };
    }
}

/// Returns the column names of `body`, apart from those of wildcards.
fn list_output_names(body: &SetExpr) -> Vec<String> {
    match body {
        SetExpr::Select(select) => {
            select.projection.iter().filter_map(get_item_name).map(str::to_owned).collect()
        }
        SetExpr::Query(query) => list_output_names(&query.body),
        SetExpr::SetOperation { left, right, set_quantifier, .. } => {
            let mut names = list_output_names(left);
            if matches!(
                set_quantifier,
                SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName
            ) {
                let mut right_names = list_output_names(right);
                right_names.retain(|name| !names.contains(name));
                names.extend(right_names);
            }
            names
        }
        SetExpr::Values(values) => {
            let column_count = values.rows.first().map_or(0, |row| row.len());
            (0..column_count).map(|index| format!("col{index}")).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the output name of `item`, unless it is a wildcard.
pub fn get_item_name(item: &SelectItem) -> Option<&str> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(&alias.value),
        SelectItem::UnnamedExpr(column) => get_column_name(column),
        _ => None,
    }
}

/// Returns the last identifier of `name`, without quotes.
pub fn get_last_part(name: &ObjectName) -> &str {
    name.0.last().and_then(|part| part.as_ident()).map_or("", |identifier| &identifier.value)
}

/// Returns `name` as a quoted identifier.
pub fn quote(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

/// Returns the table alias `name`, without a column list.
pub fn create_alias(name: &str) -> TableAlias {
    TableAlias { explicit: true, name: quote(name), columns: Vec::new(), at: None }
}

/// The column list of `alias` replaces the first of `names`.
fn rename_columns(names: Vec<String>, alias: &TableAlias) -> Vec<String> {
    let renamed = alias.columns.iter().map(|column| column.name.value.clone());
    renamed.chain(names.into_iter().skip(alias.columns.len())).collect()
}
