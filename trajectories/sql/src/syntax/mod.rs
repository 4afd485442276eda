//! Parses a statement, and rewrites it so that DataFusion gives DuckDB's answer.

mod aliases;
mod clauses;
mod expressions;
mod macros;
mod names;
mod parser;
mod scope;
mod wildcards;

use std::{ops::ControlFlow, ptr};

use anyhow::{Error, Result, anyhow, bail, ensure};
use datafusion::sql::sqlparser::ast::{
    DescribeAlias, Expr, OrderBy, OrderByExpr, OrderByKind, Query, SetExpr, SetOperator,
    SetQuantifier, Statement, VisitMut, VisitorMut, With,
};
use factory_store::Table;

pub use self::{macros::list_macro_names, names::Spellings};
use self::{parser::create_parser, scope::Scope};

const READ_ONLY_ERROR: &str =
    "queries are read-only\nhint: use SELECT, DESCRIBE, EXPLAIN or SHOW TABLES";

/// What a statement asks for.
pub enum Request {
    ShowTables,
    /// The columns of a query's result.
    Describe(RewrittenQuery),
    /// A query's execution plan.
    Explain(RewrittenQuery),
    /// A query's rows.
    Select(RewrittenQuery),
}

/// A query in DataFusion's terms.
pub struct RewrittenQuery {
    pub query: Box<Query>,
    pub spellings: Spellings,
    /// The store's tables that it reads.
    pub tables: Vec<Table>,
}

/// Parses `text`, which must be one statement that only reads.
pub fn parse_request(text: &str) -> Result<Request> {
    let statements = create_parser(text).and_then(|mut parser| parser.parse_statements());
    let statements = statements.map_err(|error| {
        anyhow!("invalid SQL: {}", error.to_string().trim_start_matches("sql parser error: "))
    })?;
    let statement_count = statements.len();
    let Ok([statement]) = <[Statement; 1]>::try_from(statements) else {
        bail!(
            "expected one SQL statement, found {statement_count}\nhint: pass one query, as in 'select * from runs'"
        );
    };
    Ok(match statement {
        Statement::Query(query) => Request::Select(rewrite_query(query)?),
        Statement::ShowTables { .. } => Request::ShowTables,
        Statement::ExplainTable { table_name, .. } => Request::Describe(rewrite_query(
            create_parser(&format!("from {table_name}"))?.parse_query()?,
        )?),
        Statement::Explain { describe_alias, statement, analyze: false, .. } => {
            let Statement::Query(query) = *statement else { bail!(READ_ONLY_ERROR) };
            match describe_alias {
                DescribeAlias::Explain => Request::Explain(rewrite_query(query)?),
                DescribeAlias::Describe | DescribeAlias::Desc => {
                    Request::Describe(rewrite_query(query)?)
                }
            }
        }
        Statement::Explain { .. } => bail!("EXPLAIN ANALYZE is not supported\nhint: use EXPLAIN"),
        _ => bail!(READ_ONLY_ERROR),
    })
}

fn rewrite_query(mut query: Box<Query>) -> Result<RewrittenQuery> {
    let spellings = names::normalize_names(&mut query);
    let mut resolver =
        NameResolver { keeps_sorts: clauses::depends_on_input_order(&query), ..Default::default() };
    let resolution = query.visit(&mut resolver);
    resolution.break_value().map_or(Ok(()), Err)?;
    let rewrite = query.visit(&mut ExpressionRewriter::default());
    rewrite.break_value().map_or(Ok(()), Err)?;
    Ok(RewrittenQuery { query, spellings, tables: resolver.scope.tables })
}

fn break_on_error(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

/// Rewrites each expression, after its children.
#[derive(Default)]
struct ExpressionRewriter {
    /// The right operands of the enclosing `ANY` and `ALL` comparisons. These are no scalar subqueries.
    set_operands: Vec<*const Expr>,
}

impl VisitorMut for ExpressionRewriter {
    type Break = Error;

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        if let Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } = expression {
            self.set_operands.push(&**right);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        let set_operand = self.set_operands.pop_if(|operand| ptr::eq(*operand, expression));
        if let (Expr::Subquery(subquery), None) = (&mut *expression, set_operand) {
            clauses::aggregate_lookup(subquery);
        }
        break_on_error(expressions::rewrite_expression(expression))
    }
}

/// Resolves the tables, wildcards and aliases of each query, after those of its subqueries.
#[derive(Default)]
struct NameResolver {
    scope: Scope,
    /// Whether the sorts of subqueries must take effect.
    keeps_sorts: bool,
    /// The number of queries that have been entered and not left.
    depth: usize,
    /// For each enclosing query: its `WITH` clause, which has been visited, and the number of common
    /// table expressions that were visible before it.
    enclosing: Vec<(Option<With>, usize)>,
}

impl VisitorMut for NameResolver {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let cte_count = self.scope.cte_count();
        let mut with = query.with.take();
        self.depth += 1;
        let is_recursive = with.as_ref().is_some_and(|with| with.recursive);
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if is_recursive && matches!(*cte.query.body, SetExpr::SetOperation { .. }) {
                self.scope.push_cte(&cte.alias, &cte.query.body);
            }
            cte.query.visit(self)?;
            self.scope.push_cte(&cte.alias, &cte.query.body);
        }
        self.enclosing.push((with, cte_count));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let sort_keys = match &mut query.order_by {
            Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) => &mut keys[..],
            _ => &mut [],
        };
        break_on_error(self.resolve_body(&mut query.body, sort_keys))?;
        let (with, cte_count) = self.enclosing.pop().unwrap_or_default();
        query.with = with;
        self.depth -= 1;
        self.scope.truncate(cte_count);
        break_on_error(clauses::rewrite_fetch(query))?;
        if self.keeps_sorts && self.depth > 0 {
            clauses::keep_sort(query);
        }
        ControlFlow::Continue(())
    }
}

impl NameResolver {
    fn resolve_body(&mut self, body: &mut SetExpr, sort_keys: &mut [OrderByExpr]) -> Result<()> {
        match body {
            SetExpr::Select(select) => {
                ensure!(select.into.is_none(), READ_ONLY_ERROR);
                let inputs = self.scope.resolve_from(&mut select.from)?;
                wildcards::expand_wildcards(select, sort_keys, &inputs)?;
                aliases::resolve_aliases(select, sort_keys, &inputs);
                clauses::expand_group_by_all(select);
            }
            // DataFusion runs these as semi and anti joins, which do not count duplicates.
            SetExpr::SetOperation { op, set_quantifier: SetQuantifier::All, .. }
                if *op != SetOperator::Union =>
            {
                bail!(
                    "{op} ALL is not supported\nhint: use {op}, with row_number() to tell duplicates apart"
                );
            }
            SetExpr::SetOperation { left, right, .. } => {
                self.resolve_body(left, &mut [])?;
                self.resolve_body(right, &mut [])?;
            }
            SetExpr::Query(_) | SetExpr::Values(_) => {}
            _ => bail!(READ_ONLY_ERROR),
        }
        Ok(())
    }
}
