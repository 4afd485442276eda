//! Keeps a table's rows in their stored order, while its partitions are still read in parallel.

use std::{future::ready, sync::Arc};

use datafusion::{
    arrow::datatypes::SchemaRef,
    common::tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    datasource::source::DataSourceExec,
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    physical_plan::{
        ExecutionPlan, ExecutionPlanProperties,
        aggregates::AggregateExec,
        coalesce_partitions::CoalescePartitionsExec,
        common::spawn_buffered,
        filter::FilterExec,
        recursive_query::RecursiveQueryExec,
        repartition::RepartitionExec,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures::{StreamExt, TryStreamExt, stream};

/// Returns `plan` with one output partition. Wherever it merges the partitions of one scan, it
/// concatenates them instead of interleaving their batches.
pub fn preserve_scan_order(mut plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    if plan.output_partitioning().partition_count() > 1 {
        plan = Arc::new(CoalescePartitionsExec::new(plan));
    }
    let transformed = plan.transform_down(|node| {
        // It resets its children for each iteration, so they must stay visible.
        if node.is::<RecursiveQueryExec>() {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let Some(merge) = node
            .downcast_ref::<CoalescePartitionsExec>()
            .filter(|merge| is_scan_pipeline(merge.input()))
        else {
            return Ok(Transformed::no(node));
        };
        let partition =
            Arc::new(Concatenation { schema: node.schema(), input: merge.input().clone() });
        let ordered = StreamingTableExec::try_new(
            node.schema(),
            vec![partition],
            None,
            [],
            false,
            node.fetch(),
        )?;
        Ok(Transformed::yes(Arc::new(ordered) as _))
    })?;
    Ok(transformed.data)
}

/// Returns whether each partition of `plan` depends only on the same partition of one scan.
fn is_scan_pipeline(plan: &Arc<dyn ExecutionPlan>) -> bool {
    match plan.children()[..] {
        [] => plan.is::<DataSourceExec>(),
        [child] => !plan.is::<RepartitionExec>() && is_scan_pipeline(child),
        _ => false,
    }
}

#[derive(Debug)]
struct Concatenation {
    schema: SchemaRef,
    input: Arc<dyn ExecutionPlan>,
}

impl PartitionStream for Concatenation {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let input = self.input.clone();
        let partition_count = input.output_partitioning().partition_count();
        // If every row is passed on, later partitions could only fill their buffers and wait.
        let reduces_rows =
            input.exists(|node| Ok(node.is::<FilterExec>() || node.is::<AggregateExec>()));
        let concurrency = if reduces_rows.unwrap_or(true) { partition_count } else { 1 };
        let start_partition = move |partition| {
            ready(
                input.execute(partition, context.clone()).map(|batches| spawn_buffered(batches, 2)),
            )
        };
        let partitions =
            stream::iter(0..partition_count).map(start_partition).buffered(concurrency);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), partitions.try_flatten()))
    }
}
