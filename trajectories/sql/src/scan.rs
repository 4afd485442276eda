//! A store table as DataFusion reads it: streamed from its files, by one partition for each core.

use std::{fmt, iter, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::RecordBatch,
        datatypes::{Field, Schema, SchemaRef},
    },
    catalog::{Session, TableProvider},
    common::{Statistics, stats::Precision, tree_node::TreeNodeRecursion},
    datasource::source::{DataSource, DataSourceExec},
    error::{DataFusionError, Result},
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType},
    physical_expr::{EquivalenceProperties, PhysicalExpr, projection::ProjectionExprs},
    physical_plan::{
        DisplayFormatType, ExecutionPlan, Partitioning, stream::RecordBatchStreamAdapter,
    },
};
use factory_store::{Store, Table, has_any};

use crate::files::SourceFile;

type Batches = Box<dyn Iterator<Item = anyhow::Result<RecordBatch>> + Send>;

/// A table of one snapshot.
#[derive(Clone)]
pub struct StoreTable {
    pub store: Store,
    pub table: Table,
    pub files: Vec<Arc<SourceFile>>,
}

impl fmt::Debug for StoreTable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.table)
    }
}

#[async_trait]
impl TableProvider for StoreTable {
    fn schema(&self) -> SchemaRef {
        // Without the fields' metadata, which DataFusion would require to match in unions.
        let fields = self.table.fields().iter();
        let fields = fields
            .map(|field| Field::new(field.name(), field.data_type().clone(), field.is_nullable()));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let classify = |filter: &&Expr| match get_trial_id(filter) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(classify).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(indices) => Arc::new(self.schema().project(indices)?),
            None => self.schema(),
        };
        let trial_id = filters.iter().find_map(get_trial_id).map(Arc::from);
        let mut remaining_rows = limit.filter(|_| trial_id.is_none()).unwrap_or(usize::MAX);
        let files = self.files.iter().take_while(|file| {
            let is_needed = remaining_rows > 0;
            remaining_rows = remaining_rows.saturating_sub(file.row_count);
            is_needed
        });
        let files: Vec<_> = files.cloned().collect();
        let partitions = split_files(&files, session.config().target_partitions());
        let reader = FileReader { store: self.store.clone(), table: self.table, schema, trial_id };
        Ok(DataSourceExec::from_data_source(TableScan { reader, partitions }))
    }
}

/// Returns the literal of a `filter` of the form `trial_id = '...'`.
fn get_trial_id(filter: &Expr) -> Option<&str> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = filter else {
        return None;
    };
    left.try_as_col().filter(|column| column.name == "trial_id")?;
    right.as_literal()?.try_as_str()?
}

/// Splits `files`, in order, into at most `max_count` groups of similar size, and at least one.
fn split_files(files: &[Arc<SourceFile>], max_count: usize) -> Vec<Vec<Arc<SourceFile>>> {
    let total_bytes: u64 = files.iter().map(|file| file.byte_count).sum();
    let mut groups = vec![Vec::new(); max_count];
    let mut offset = 0;
    for file in files {
        let midpoint = offset + file.byte_count / 2;
        groups[(midpoint * max_count as u64 / total_bytes) as usize].push(file.clone());
        offset += file.byte_count;
    }
    groups.retain(|group| !group.is_empty());
    groups.resize(groups.len().max(1), Vec::new());
    groups
}

#[derive(Clone)]
struct FileReader {
    store: Store,
    table: Table,
    schema: SchemaRef,
    /// If set, only the pages with this trial's rows are read.
    trial_id: Option<Arc<str>>,
}

impl FileReader {
    fn read_batches(&self, source: &SourceFile) -> anyhow::Result<Batches> {
        let file = source.open(&self.store, self.table)?;
        let mask =
            self.trial_id.as_deref().map(|expected| file.mask("trial_id", |id| id == expected));
        let mask = mask.transpose()?;
        if !mask.as_ref().is_none_or(has_any) {
            return Ok(Box::new(iter::empty()));
        }
        Ok(Box::new(file.read_projection(self.schema.clone(), mask.as_ref())?))
    }
}

struct TableScan {
    reader: FileReader,
    partitions: Vec<Vec<Arc<SourceFile>>>,
}

impl fmt::Debug for TableScan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let file_count: usize = self.partitions.iter().map(Vec::len).sum();
        let columns: Vec<&str> =
            self.reader.schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            formatter,
            "table={}, files={file_count}, columns=[{}]",
            self.reader.table,
            columns.join(", ")
        )
    }
}

impl DataSource for TableScan {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reader = self.reader.clone();
        let batches = self.partitions[partition].clone().into_iter().flat_map(move |file| {
            reader.read_batches(&file).unwrap_or_else(|error| Box::new(iter::once(Err(error))))
        });
        let batches = batches
            .map(|batch| batch.map_err(|error| DataFusionError::Execution(format!("{error:#}"))));
        let schema = self.reader.schema.clone();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches))))
    }

    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{self:?}")
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.reader.schema.clone())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let partitions =
            partition.map_or(&self.partitions[..], |index| &self.partitions[index..=index]);
        let row_count = partitions.iter().flatten().map(|file| file.row_count).sum();
        let row_count = match self.reader.trial_id {
            Some(_) => Precision::Inexact(row_count),
            None => Precision::Exact(row_count),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.reader.schema).with_num_rows(row_count)))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
