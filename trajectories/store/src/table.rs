//! The tables, and their columns.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use factory_records::{Event, Run, Step, TestResult, ToolCall, Trial};
use serde::{Deserialize, Serialize};
use serde_arrow::schema::{SchemaLike, TracingOptions};
use strum::{Display, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    Deserialize,
    Display,
    Eq,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    Runs,
    Trials,
    /// The tries that a later one replaced, with the columns of `trials`.
    Tries,
    Steps,
    ToolCalls,
    Tests,
    Events,
}

impl Table {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Those whose rows belong to a trial.
    pub(crate) const BODIES: [Self; 4] = [Self::Steps, Self::ToolCalls, Self::Tests, Self::Events];

    pub fn fields(self) -> &'static [FieldRef] {
        static FIELDS: [OnceLock<Vec<FieldRef>>; Table::ALL.len()] = [const { OnceLock::new() }; _];
        FIELDS[self as usize].get_or_init(|| self.trace())
    }

    /// Returns the table's columns in the current format version.
    pub fn schema(self) -> SchemaRef {
        Arc::new(Schema::new(self.fields().to_vec()))
    }

    fn trace(self) -> Vec<FieldRef> {
        let options =
            TracingOptions::default().enums_without_data_as_strings(true).from_type_budget(1000);
        let traced = match self {
            Self::Runs => Vec::<FieldRef>::from_type::<Run>(options),
            Self::Trials | Self::Tries => Vec::from_type::<Trial>(options),
            Self::Steps => Vec::from_type::<Step>(options),
            Self::ToolCalls => Vec::from_type::<ToolCall>(options),
            Self::Tests => Vec::from_type::<TestResult>(options),
            Self::Events => Vec::from_type::<Event>(options),
        };
        // Plain strings and signed numbers behave the same in every reader.
        let plain = |field: &FieldRef| match field.data_type() {
            DataType::Int64 if field.name().ends_with("_at") => {
                DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()))
            }
            DataType::Dictionary(..) | DataType::LargeUtf8 => DataType::Utf8,
            DataType::UInt32 | DataType::UInt64 => DataType::Int64,
            other => other.clone(),
        };
        let traced = traced.expect("rows hold only plain data");
        traced
            .iter()
            .map(|field| Arc::new(field.as_ref().clone().with_data_type(plain(field))))
            .collect()
    }
}
