//! Converts Arrow values to the JSON values that every output format is written from.

use anyhow::Result;
use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::{DataType, Float64Type, Int64Type, TimestampMicrosecondType},
};
use jiff::Timestamp;
use serde_json::{Number, Value};

use crate::{
    functions::cast_array,
    types::{NAIVE_TIMESTAMP, format_float},
};

/// Returns the rows of `batch`.
pub fn convert_batch(batch: &RecordBatch) -> Result<Vec<Vec<Value>>> {
    convert_columns(batch.columns(), batch.num_rows())
}

fn convert_columns(columns: &[ArrayRef], row_count: usize) -> Result<Vec<Vec<Value>>> {
    let mut rows: Vec<_> = (0..row_count).map(|_| Vec::with_capacity(columns.len())).collect();
    for column in columns {
        rows.iter_mut().zip(convert_array(column)?).for_each(|(row, value)| row.push(value));
    }
    Ok(rows)
}

fn convert_array(array: &ArrayRef) -> Result<Vec<Value>> {
    Ok(match array.data_type() {
        DataType::Boolean => array.as_boolean().iter().map(Value::from).collect(),
        DataType::Int64 => array.as_primitive::<Int64Type>().iter().map(Value::from).collect(),
        DataType::Float64 => {
            let reals = array.as_primitive::<Float64Type>().iter();
            reals.map(|real| real.map_or(Value::Null, convert_real)).collect()
        }
        // By way of text, which keeps a `FLOAT` or a decimal to its own digits.
        other if other.is_numeric() => {
            let texts = cast_array(array, &DataType::Utf8)?;
            let parse =
                |text: &str| text.parse::<Number>().map_or_else(|_| text.into(), Value::Number);
            texts.as_string::<i32>().iter().map(|text| text.map_or(Value::Null, parse)).collect()
        }
        DataType::Timestamp(..) => {
            let times = cast_array(array, &NAIVE_TIMESTAMP)?;
            let convert = |time: Option<i64>| {
                let timestamp = time.map(Timestamp::from_microsecond).transpose()?;
                Ok(timestamp.map(|timestamp| timestamp.to_string()).into())
            };
            times
                .as_primitive::<TimestampMicrosecondType>()
                .iter()
                .map(convert)
                .collect::<Result<_>>()?
        }
        DataType::List(_) => {
            let convert =
                |list: Option<ArrayRef>| Ok(list.as_ref().map(convert_array).transpose()?.into());
            array.as_list::<i32>().iter().map(convert).collect::<Result<_>>()?
        }
        DataType::Struct(fields) => {
            let rows = convert_columns(array.as_struct().columns(), array.len())?;
            let convert = |(index, row): (usize, Vec<Value>)| match array.is_valid(index) {
                true => fields.iter().map(|field| field.name()).zip(row).collect(),
                false => Value::Null,
            };
            rows.into_iter().enumerate().map(convert).collect()
        }
        _ => {
            cast_array(array, &DataType::Utf8)?.as_string::<i32>().iter().map(Value::from).collect()
        }
    })
}

/// JSON has no infinity or NaN, and null means unknown, so these become text.
fn convert_real(real: f64) -> Value {
    if real.is_finite() { real.into() } else { format_float(real).into() }
}
