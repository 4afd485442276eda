//! Read-only SQL over the store, with DuckDB's semantics. The only crate that names DataFusion.

mod error;
mod files;
mod functions;
mod order;
mod scan;
mod session;
mod syntax;
mod types;
mod values;

use std::{iter, sync::Arc};

use anyhow::Result;
use datafusion::{
    arrow::array::RecordBatch,
    common::utils::get_available_parallelism,
    execution::{SessionState, context::SQLOptions},
    logical_expr::LogicalPlan,
    physical_plan::{displayable, execute_stream},
    prelude::SessionContext,
    sql::{parser::Statement, sqlparser::ast},
};
use factory_store::{Store, Table};
use futures::StreamExt;
use serde_json::Value;
use tokio::{runtime::Handle, task::block_in_place};

use self::{
    error::explain_error,
    files::SourceFile,
    scan::StoreTable,
    syntax::{Request, RewrittenQuery},
};

/// Below this, threads save no time, and one partition gives groups and ties a repeatable order.
const MIN_PARALLEL_BYTES: u64 = 1 << 20;

/// A query's result, whose rows are computed as they are read.
pub struct QueryResult {
    /// The column names, all distinct.
    pub columns: Vec<String>,
    /// Blocks until the next row is ready. It needs a multi-threaded Tokio runtime.
    pub rows: Box<dyn Iterator<Item = Result<Vec<Value>>>>,
}

impl QueryResult {
    fn from_texts(columns: &[&str], rows: Vec<Vec<String>>) -> Self {
        let rows = rows.into_iter().map(|row| Ok(row.into_iter().map(Value::from).collect()));
        Self {
            columns: columns.iter().map(|&name| name.to_owned()).collect(),
            rows: Box::new(rows),
        }
    }
}

/// Starts the statement `text` on a snapshot of `store`. `memory_limit_bytes` bounds sorts, joins
/// and aggregates, and by default depends on the number of cores.
pub async fn run_query(
    store: &Store,
    text: &str,
    memory_limit_bytes: Option<usize>,
) -> Result<QueryResult> {
    run_request(store, text, memory_limit_bytes).await.map_err(explain_error)
}

async fn run_request(
    store: &Store,
    text: &str,
    memory_limit_bytes: Option<usize>,
) -> Result<QueryResult> {
    match syntax::parse_request(text)? {
        Request::ShowTables => {
            let mut rows: Vec<_> = Table::ALL.iter().map(|table| vec![table.to_string()]).collect();
            rows.sort();
            Ok(QueryResult::from_texts(&["name"], rows))
        }
        Request::Describe(query) => {
            let no_files = vec![Vec::new(); query.tables.len()];
            let planned = plan_query(store, query, no_files, memory_limit_bytes).await?;
            let fields = planned.plan.schema().fields().iter();
            let rows = planned.columns.into_iter().zip(fields).map(|(name, field)| {
                let nullable = if field.is_nullable() { "YES" } else { "NO" };
                vec![name, types::describe_type(field.data_type()), nullable.to_owned()]
            });
            Ok(QueryResult::from_texts(&["column_name", "column_type", "null"], rows.collect()))
        }
        Request::Explain(query) => {
            let planned = plan_on_snapshot(store, query, memory_limit_bytes).await?;
            let plan = planned.state.create_physical_plan(&planned.plan).await?;
            let text = displayable(&*plan).indent(false).to_string();
            Ok(QueryResult::from_texts(
                &["plan"],
                text.lines().map(|line| vec![line.to_owned()]).collect(),
            ))
        }
        Request::Select(query) => {
            execute_query(plan_on_snapshot(store, query, memory_limit_bytes).await?).await
        }
    }
}

struct PlannedQuery {
    state: SessionState,
    plan: LogicalPlan,
    columns: Vec<String>,
}

async fn plan_on_snapshot(
    store: &Store,
    query: RewrittenQuery,
    memory_limit_bytes: Option<usize>,
) -> Result<PlannedQuery> {
    let files = store.read(|snapshot| files::open_files(snapshot, &query.tables)).await?;
    plan_query(store, query, files, memory_limit_bytes).await
}

/// Plans `query`, where `files` holds the files of each of its tables.
async fn plan_query(
    store: &Store,
    query: RewrittenQuery,
    files: Vec<Vec<Arc<SourceFile>>>,
    memory_limit_bytes: Option<usize>,
) -> Result<PlannedQuery> {
    let byte_count: u64 = files.iter().flatten().map(|file| file.byte_count).sum();
    let partition_count =
        if byte_count < MIN_PARALLEL_BYTES { 1 } else { get_available_parallelism() };
    let context =
        SessionContext::new_with_state(session::create_state(partition_count, memory_limit_bytes)?);
    for (&table, files) in query.tables.iter().zip(files) {
        context.register_table(
            table.to_string(),
            Arc::new(StoreTable { store: store.clone(), table, files }),
        )?;
    }
    let state = context.state();
    let statement = Statement::Statement(Box::new(ast::Statement::Query(query.query)));
    let plan = state.statement_to_plan(statement).await?;
    SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false)
        .verify_plan(&plan)?;
    let columns =
        query.spellings.restore(plan.schema().fields().iter().map(|field| field.name().as_str()));
    Ok(PlannedQuery { state, plan, columns })
}

async fn execute_query(planned: PlannedQuery) -> Result<QueryResult> {
    let plan =
        order::preserve_scan_order(planned.state.create_physical_plan(&planned.plan).await?)?;
    let mut stream = execute_stream(plan, planned.state.task_ctx())?;
    let runtime = Handle::current();
    let batches = iter::from_fn(move || block_in_place(|| runtime.block_on(stream.next())));
    let convert = |batch: datafusion::error::Result<RecordBatch>| values::convert_batch(&batch?);
    let rows = batches.map(convert).flat_map(|rows| match rows {
        Ok(rows) => rows.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(explain_error(error))],
    });
    Ok(QueryResult { columns: planned.columns, rows: Box::new(rows) })
}
