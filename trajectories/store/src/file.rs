//! One Parquet file: written from rows or batches, and read by column or by trial.

use std::{collections::HashSet, path::Path, sync::Arc};

use anyhow::{Context, Result};
use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, RecordBatch,
        RecordBatchOptions, StringArray, new_null_array,
    },
    buffer::BooleanBuffer,
    datatypes::{DataType, FieldRef, Int32Type, Schema, SchemaRef},
};
use factory_records::Run;
use parquet::{
    arrow::{
        ArrowWriter, ProjectionMask,
        arrow_reader::{
            ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
        },
        arrow_writer::ArrowWriterOptions,
    },
    basic::{Compression, Encoding, ZstdLevel},
    file::{
        metadata::{KeyValue, PageIndexPolicy},
        properties::{EnabledStatistics, WriterProperties},
        reader::Length,
        statistics::Statistics,
    },
    schema::types::ColumnPath,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{FORMAT_VERSION, Table, check_version, format_v1, positioned::Positioned};

const VERSION_KEY: &str = "factory.format_version";
const LIMITS_COLUMN: &str = "limits";
/// Few enough that a batch of long texts stays small.
const TEXT_ROWS: usize = 1024;
const COLUMN_ROWS: usize = 16_384;
/// Repeats are found only within a page, and one trial is read by the page.
const PAGE_BYTES: usize = 4 << 20;
/// On real trajectories, 7% smaller than level 3 in twice the time. Higher levels add little.
const PROSE_LEVEL: i32 = 5;
const ROW_GROUP_BYTES: usize = 16 << 20;
/// Long, and seldom the same twice: a dictionary or a minimum would only cost time.
const PROSE: [&str; 5] = ["text", "reasoning", "arguments", "json", "message"];

pub(crate) struct FileWriter {
    table: Table,
    writer: ArrowWriter<Vec<u8>>,
}

impl FileWriter {
    pub fn new(table: Table) -> Result<Self> {
        let version = KeyValue::new(VERSION_KEY.to_owned(), FORMAT_VERSION.to_string());
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_data_page_size_limit(PAGE_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_key_value_metadata(Some(vec![version]));
        for field in table.fields() {
            let column = ColumnPath::from(field.name().as_str());
            let encoding = match field.data_type() {
                DataType::Utf8 if PROSE.contains(&field.name().as_str()) => {
                    properties = properties
                        .set_column_statistics_enabled(column.clone(), EnabledStatistics::None)
                        .set_column_compression(
                            column.clone(),
                            Compression::ZSTD(ZstdLevel::try_new(PROSE_LEVEL)?),
                        );
                    Encoding::DELTA_LENGTH_BYTE_ARRAY
                }
                DataType::Int64 if Table::BODIES.contains(&table) => Encoding::DELTA_BINARY_PACKED,
                // Each is different, so a dictionary only adds work.
                DataType::Float64 => Encoding::PLAIN,
                _ if field.name().ends_with("_tokens") => Encoding::PLAIN,
                _ => continue,
            };
            properties = properties
                .set_column_dictionary_enabled(column.clone(), false)
                .set_column_encoding(column, encoding);
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let schema = table.schema();
        Ok(Self { table, writer: ArrowWriter::try_new_with_options(Vec::new(), schema, options)? })
    }

    pub fn write_rows<T: Serialize>(&mut self, rows: &[T]) -> Result<()> {
        rows.chunks(TEXT_ROWS).try_for_each(|rows| {
            self.write_batch(&serde_arrow::to_record_batch(self.table.fields(), &rows)?)
        })
    }

    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(batch)?;
        if self.writer.in_progress_size() > ROW_GROUP_BYTES {
            self.writer.flush()?;
        }
        Ok(())
    }

    /// None if it has no rows.
    pub fn finish(self) -> Result<Option<Vec<u8>>> {
        let is_empty =
            self.writer.in_progress_rows() == 0 && self.writer.flushed_row_groups().is_empty();
        Ok((!is_empty).then(|| self.writer.into_inner()).transpose()?)
    }
}

impl Table {
    /// None for no rows.
    pub(crate) fn encode<T: Serialize>(self, rows: &[T]) -> Result<Option<Vec<u8>>> {
        if rows.is_empty() {
            return Ok(None);
        }
        let mut writer = FileWriter::new(self)?;
        writer.write_rows(rows)?;
        writer.finish()
    }
}

/// Which rows to read: a flag for each row of the file, batch by batch.
pub type Mask = Vec<BooleanArray>;

/// An open file of one table. A column that its format version lacks reads as null, or is derived.
pub struct TableFile {
    table: Table,
    name: String,
    file: Positioned,
    metadata: ArrowReaderMetadata,
    /// The value of `limits` in a file that lacks that column.
    derived_limits: Option<String>,
}

impl TableFile {
    pub(crate) fn open(run: &Run, table: Table, path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = Positioned::open(path).with_context(|| damaged(&name))?;
        let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Optional);
        let metadata = ArrowReaderMetadata::load(&file, options).with_context(|| damaged(&name))?;
        let pairs = metadata.metadata().file_metadata().key_value_metadata();
        let version = pairs.into_iter().flatten().find(|pair| pair.key == VERSION_KEY);
        let version = version.and_then(|pair| pair.value.as_deref()?.parse().ok());
        check_version(&name, version.with_context(|| damaged(&name))?)?;
        let lacks_limits = matches!(table, Table::Trials | Table::Tries)
            && metadata.schema().index_of(LIMITS_COLUMN).is_err();
        let derived_limits = if lacks_limits { format_v1::read_limits(run) } else { None };
        Ok(Self { table, name, file, metadata, derived_limits })
    }

    /// Returns the number of rows, from the footer.
    pub fn row_count(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows() as usize
    }

    /// Returns the size of the file.
    pub fn byte_count(&self) -> u64 {
        self.file.len()
    }

    /// These columns alone. Short text comes as dictionaries, which is far quicker to read and group.
    pub fn columns(&self, names: &[&str]) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let schema = self.metadata.schema();
        let fields = schema.fields().iter().map(|field| match field.data_type() {
            DataType::Utf8 if !PROSE.contains(&field.name().as_str()) => {
                let keyed = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
                Arc::new(field.as_ref().clone().with_data_type(keyed))
            }
            _ => field.clone(),
        });
        let options = ArrowReaderOptions::new()
            .with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?;
        let (mut places, missing_fields) = self.locate_columns(names)?;
        // Most columns of a run's trials hold one value, which the footer gives with no page read.
        let mut constants = Vec::new();
        places.retain(|&place| {
            let constant = self.constant(place).map(|value| (schema.field(place).name(), value));
            constant.map(|constant| constants.push(constant)).is_none()
        });
        let projection = ProjectionMask::roots(metadata.parquet_schema(), places);
        let rows = get_batch_size(names);
        let batches =
            self.read(self.reader(metadata).with_projection(projection).with_batch_size(rows))?;
        Ok(batches.map(move |batch| {
            let batch = batch?;
            let read = batch
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name())
                .zip(batch.columns().to_vec());
            let filled =
                constants.iter().map(|(name, value)| (*name, repeated(value, batch.num_rows())));
            let missing = missing_fields.iter().map(|field| {
                let values = match field.data_type() {
                    _ if field.name() == LIMITS_COLUMN => {
                        repeated(&self.derived_limits, batch.num_rows())
                    }
                    DataType::Utf8 => repeated(&None, batch.num_rows()),
                    data_type => new_null_array(data_type, batch.num_rows()),
                };
                (field.name(), values)
            });
            Ok(RecordBatch::try_from_iter(read.chain(filled).chain(missing))?)
        }))
    }

    /// Reads the columns of `schema`, in its order and with the table's own types.
    pub fn read_projection(
        &self,
        schema: SchemaRef,
        mask: Option<&Mask>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (indices, _) = self.locate_columns(&names)?;
        let projection = ProjectionMask::roots(self.metadata.parquet_schema(), indices);
        let mut reader = self
            .reader(self.metadata.clone())
            .with_projection(projection)
            .with_batch_size(get_batch_size(&names));
        if let Some(mask) = mask {
            reader = reader.with_row_selection(RowSelection::from_filters(mask));
        }
        let derived_limits = self.derived_limits.clone();
        Ok(self.read(reader)?.map(move |batch| {
            let batch = batch?;
            let row_count = batch.num_rows();
            let columns = schema.fields().iter().map(|field| {
                let stored = batch.column_by_name(field.name()).cloned();
                stored.unwrap_or_else(|| match &derived_limits {
                    Some(limits) if field.name() == LIMITS_COLUMN => {
                        Arc::new(StringArray::new_repeated(limits, row_count))
                    }
                    _ => new_null_array(field.data_type(), row_count),
                })
            });
            let options = RecordBatchOptions::new().with_row_count(Some(row_count));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect(), &options)?)
        }))
    }

    /// Returns the file's index of each column in `names`, and the nullable fields that it lacks.
    fn locate_columns(&self, names: &[&str]) -> Result<(Vec<usize>, Vec<&'static FieldRef>)> {
        let mut indices = Vec::new();
        let mut missing_fields = Vec::new();
        for &name in names {
            match self.metadata.schema().index_of(name) {
                Ok(index) => indices.push(index),
                Err(error) => {
                    let mut fields = self.table.fields().iter();
                    let field = fields.find(|field| field.name() == name && field.is_nullable());
                    missing_fields.push(field.ok_or(error).with_context(|| damaged(&self.name))?);
                }
            }
        }
        Ok((indices, missing_fields))
    }

    /// The one value of a column of short text, where the footer shows that it has only one.
    fn constant(&self, place: usize) -> Option<Option<String>> {
        let [group] = self.metadata.metadata().row_groups() else { return None };
        let Statistics::ByteArray(known) = group.column(place).statistics()? else { return None };
        match known.null_count_opt()? {
            0 if known.min_is_exact()
                && known.max_is_exact()
                && known.min_opt() == known.max_opt() =>
            {
                Some(Some(known.min_opt()?.as_utf8().ok()?.to_owned()))
            }
            nulls => (nulls as i64 == group.num_rows()).then_some(None),
        }
    }

    /// The rows in which a text column holds a wanted value.
    pub fn mask(&self, column: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Mask> {
        self.columns(&[column])?.map(|batch| Ok(text_mask(batch?.column(0), &is_wanted))).collect()
    }

    /// Whole rows, for which only their own pages are read.
    pub fn rows<T: DeserializeOwned>(&self, mask: Option<&Mask>) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        if mask.is_none_or(has_any) {
            for batch in self.batches(mask)? {
                let read = serde_arrow::from_record_batch::<Vec<T>>(&batch?);
                rows.extend(read.with_context(|| damaged(&self.name))?);
            }
        }
        Ok(rows)
    }

    pub(crate) fn rows_of<T: DeserializeOwned>(&self, trials: &HashSet<&str>) -> Result<Vec<T>> {
        self.rows(Some(&self.mask("trial_id", |id| trials.contains(id))?))
    }

    pub(crate) fn batches(
        &self,
        mask: Option<&Mask>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        self.read_projection(self.table.schema(), mask)
    }

    fn reader(&self, with: ArrowReaderMetadata) -> ParquetRecordBatchReaderBuilder<Positioned> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), with)
    }

    fn read(
        &self,
        reader: ParquetRecordBatchReaderBuilder<Positioned>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let name = self.name.clone();
        Ok(reader.build()?.map(move |batch| batch.with_context(|| damaged(&name))))
    }
}

fn get_batch_size(columns: &[&str]) -> usize {
    if columns.iter().any(|name| PROSE.contains(name)) { TEXT_ROWS } else { COLUMN_ROWS }
}

fn repeated(value: &Option<String>, rows: usize) -> ArrayRef {
    let keys =
        if value.is_some() { Int32Array::from_value(0, rows) } else { Int32Array::new_null(rows) };
    Arc::new(DictionaryArray::new(keys, Arc::new(StringArray::from_iter_values(value))))
}

pub fn has_any(mask: &Mask) -> bool {
    mask.iter().any(|flags| flags.true_count() > 0)
}

/// Asks once for each distinct value of a text column. Null is never wanted.
pub fn text_mask(column: &dyn Array, is_wanted: impl Fn(&str) -> bool) -> BooleanArray {
    let flags = |texts: &dyn Array| -> Vec<bool> {
        texts.as_string::<i32>().iter().map(|text| text.is_some_and(&is_wanted)).collect()
    };
    let Some(keyed) = column.as_dictionary_opt::<Int32Type>() else { return flags(column).into() };
    let wanted = flags(keyed.values());
    let keys = keyed.keys();
    BooleanBuffer::collect_bool(keys.len(), |row| {
        keys.is_valid(row) && wanted[keys.value(row) as usize]
    })
    .into()
}

fn damaged(file: &str) -> String {
    format!("cannot read {file}; restore it, or drop its run with `factory runs remove`")
}
