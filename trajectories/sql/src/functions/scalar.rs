//! Defines scalar functions as overloads: parameter types, a result type and an implementation.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use anyhow::Result;
use datafusion::{
    arrow::{
        array::{
            Array, ArrayRef, AsArray, BooleanArray, Date32Array, DurationMicrosecondArray,
            Float64Array, Int64Array, IntervalMonthDayNanoArray, ListBuilder, StringArray,
            StringBuilder, TimestampMicrosecondArray,
        },
        datatypes::{
            DataType, Date32Type, DurationMicrosecondType, Float64Type, Int64Type,
            IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimestampMicrosecondType,
        },
    },
    common::{ScalarValue, exec_datafusion_err, plan_datafusion_err},
    error::Result as EngineResult,
    logical_expr::{
        ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    },
};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};

use crate::types::{self, DURATION, NAIVE_TIMESTAMP, describe_type, is_integer};

/// The argument types that a parameter accepts. Each also accepts `NULL`.
#[derive(Clone, Copy)]
pub enum Parameter {
    Text,
    Integer,
    /// Any number, read as `f64`.
    Real,
    Date,
    /// A timestamp, a date, or text that holds one.
    Time,
    /// An interval as it was written: months, days and nanoseconds.
    Interval,
    /// The difference of two timestamps, or an interval without months.
    Duration,
}

impl Parameter {
    /// Returns the type that an argument of `data_type` is converted to, if it is accepted.
    pub fn resolve(self, data_type: &DataType) -> Option<DataType> {
        let is_interval = matches!(data_type, DataType::Interval(_));
        let is_time = matches!(data_type, DataType::Timestamp(..) | DataType::Date32);
        let (is_accepted, target) = match self {
            Self::Text => (data_type.is_string(), DataType::Utf8),
            Self::Integer => (is_integer(data_type), DataType::Int64),
            Self::Real => (data_type.is_numeric(), DataType::Float64),
            Self::Date => (*data_type == DataType::Date32, DataType::Date32),
            Self::Time => (is_time || data_type.is_string(), NAIVE_TIMESTAMP),
            Self::Interval => (is_interval, DataType::Interval(IntervalUnit::MonthDayNano)),
            Self::Duration => (is_interval || matches!(data_type, DataType::Duration(_)), DURATION),
        };
        (is_accepted || data_type.is_null()).then_some(target)
    }
}

/// The arguments of one call, none of which is null. Each getter takes a parameter's index.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    arguments: &'a [ArrayRef],
    index: usize,
}

impl<'a> Row<'a> {
    /// Reads a `Parameter::Text`.
    pub fn text(self, parameter: usize) -> &'a str {
        self.arguments[parameter].as_string::<i32>().value(self.index)
    }

    /// Reads a `Parameter::Integer`.
    pub fn integer(self, parameter: usize) -> i64 {
        self.arguments[parameter].as_primitive::<Int64Type>().value(self.index)
    }

    /// Reads a `Parameter::Real`.
    pub fn real(self, parameter: usize) -> f64 {
        self.arguments[parameter].as_primitive::<Float64Type>().value(self.index)
    }

    /// Reads a `Parameter::Date`.
    pub fn date(self, parameter: usize) -> EpochDays {
        EpochDays(self.arguments[parameter].as_primitive::<Date32Type>().value(self.index))
    }

    /// Reads a `Parameter::Time`, as microseconds since the Unix epoch.
    pub fn epoch_microseconds(self, parameter: usize) -> i64 {
        self.arguments[parameter].as_primitive::<TimestampMicrosecondType>().value(self.index)
    }

    /// Reads a `Parameter::Time`, as a date and time in UTC.
    pub fn datetime(self, parameter: usize) -> Result<DateTime> {
        let timestamp = Timestamp::from_microsecond(self.epoch_microseconds(parameter))?;
        Ok(Offset::UTC.to_datetime(timestamp))
    }

    /// Reads a `Parameter::Interval`.
    pub fn interval(self, parameter: usize) -> IntervalMonthDayNano {
        self.arguments[parameter].as_primitive::<IntervalMonthDayNanoType>().value(self.index)
    }

    /// Reads a `Parameter::Duration`, in microseconds.
    pub fn duration_microseconds(self, parameter: usize) -> i64 {
        self.arguments[parameter].as_primitive::<DurationMicrosecondType>().value(self.index)
    }
}

/// A date, as the number of days since 1970-01-01.
pub struct EpochDays(pub i32);

/// A Rust type that a function can return for a row.
pub trait Output: Sized {
    /// Builds the result column.
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef;
}

macro_rules! impl_output {
    ($($output:ty => $array:ty: $convert:expr;)*) => {$(
        impl Output for $output {
            fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
                Arc::new(values.into_iter().map(|value| value.map($convert)).collect::<$array>())
            }
        }
    )*};
}

impl_output! {
    bool => BooleanArray: std::convert::identity;
    i64 => Int64Array: std::convert::identity;
    f64 => Float64Array: types::normalize_nan;
    String => StringArray: std::convert::identity;
    IntervalMonthDayNano => IntervalMonthDayNanoArray: std::convert::identity;
    EpochDays => Date32Array: |date| date.0;
    SignedDuration => DurationMicrosecondArray: |duration| duration.as_micros() as i64;
    DateTime => TimestampMicrosecondArray: types::to_epoch_microseconds;
}

impl Output for Timestamp {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
        let microseconds = values.into_iter().map(|value| value.map(Self::as_microsecond));
        Arc::new(microseconds.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
    }
}

impl Output for Vec<Option<String>> {
    fn build_array(values: Vec<Option<Self>>) -> ArrayRef {
        let mut builder = ListBuilder::new(StringBuilder::new());
        builder.extend(values);
        Arc::new(builder.finish())
    }
}

/// The types that an overload converts its arguments to, and the type of its result.
pub struct CallTypes {
    pub arguments: Vec<DataType>,
    pub result: DataType,
}

type Resolver = dyn Fn(&[DataType]) -> Option<CallTypes> + Send + Sync;
type Kernel = dyn Fn(&[ArrayRef], &DataType) -> Result<ArrayRef> + Send + Sync;

struct Overload {
    resolve: Box<Resolver>,
    evaluate: Box<Kernel>,
}

/// Collects overloads by function name. A call uses the first that accepts its argument types.
#[derive(Default)]
pub struct FunctionSet(BTreeMap<&'static str, Vec<Overload>>);

impl FunctionSet {
    /// Adds an overload on whole columns. `evaluate` gets the converted arguments and the result type.
    pub fn define_columnar(
        &mut self,
        name: &'static str,
        resolve: impl Fn(&[DataType]) -> Option<CallTypes> + Send + Sync + 'static,
        evaluate: impl Fn(&[ArrayRef], &DataType) -> Result<ArrayRef> + Send + Sync + 'static,
    ) {
        let overload = Overload { resolve: Box::new(resolve), evaluate: Box::new(evaluate) };
        self.0.entry(name).or_default().push(overload);
    }

    /// Adds a function that only converts its one argument to the type that `get_target` gives.
    pub fn define_conversion(&mut self, name: &'static str, get_target: fn(&DataType) -> DataType) {
        let resolve = move |types: &[DataType]| {
            let [source] = types else { return None };
            Some(CallTypes { arguments: vec![get_target(source)], result: get_target(source) })
        };
        self.define_columnar(name, resolve, |arguments, _| Ok(arguments[0].clone()));
    }

    /// Adds an overload that may fail or return null. A null argument gives null.
    pub fn define_fallible<T: Output>(
        &mut self,
        name: &'static str,
        parameters: &'static [Parameter],
        compute: impl Fn(Row) -> Result<Option<T>> + Send + Sync + 'static,
    ) {
        let resolve = move |types: &[DataType]| {
            if types.len() != parameters.len() {
                return None;
            }
            let arguments = parameters.iter().zip(types).map(|(one, actual)| one.resolve(actual));
            Some(CallTypes {
                arguments: arguments.collect::<Option<_>>()?,
                result: T::build_array(Vec::new()).data_type().clone(),
            })
        };
        self.define_columnar(name, resolve, move |arguments, _| {
            let compute_row = |index| match arguments.iter().any(|array| array.is_null(index)) {
                true => Ok(None),
                false => compute(Row { arguments, index }),
            };
            Ok(T::build_array((0..arguments[0].len()).map(compute_row).collect::<Result<_>>()?))
        });
    }

    /// Adds an overload that has a value for all arguments but null.
    pub fn define<T: Output>(
        &mut self,
        name: &'static str,
        parameters: &'static [Parameter],
        compute: impl Fn(Row) -> T + Send + Sync + 'static,
    ) {
        self.define_fallible(name, parameters, move |row| Ok(Some(compute(row))));
    }

    /// Returns one function for each name.
    pub fn into_functions(self) -> impl Iterator<Item = Arc<ScalarUDF>> {
        self.0.into_iter().map(|(name, overloads)| {
            let signature = Signature::variadic_any(Volatility::Immutable);
            Arc::new(ScalarUDF::from(OverloadedFunction { name, overloads, signature }))
        })
    }
}

struct OverloadedFunction {
    name: &'static str,
    overloads: Vec<Overload>,
    signature: Signature,
}

impl OverloadedFunction {
    fn select_overload(&self, types: &[DataType]) -> EngineResult<(&Overload, CallTypes)> {
        let selected =
            self.overloads.iter().find_map(|overload| Some((overload, (overload.resolve)(types)?)));
        selected.ok_or_else(|| {
            let names: Vec<String> = types.iter().map(describe_type).collect();
            plan_datafusion_err!("`{}` is not defined for ({})", self.name, names.join(", "))
        })
    }
}

impl ScalarUDFImpl for OverloadedFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> EngineResult<DataType> {
        Ok(self.select_overload(types)?.1.result)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        let types: Vec<DataType> = call.args.iter().map(ColumnarValue::data_type).collect();
        let (overload, call_types) = self.select_overload(&types)?;
        let is_constant = call.args.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        let row_count = if is_constant { 1 } else { call.number_rows };
        let convert = |(value, target): (&ColumnarValue, &DataType)| {
            super::cast::cast_array(&value.to_array(row_count)?, target)
        };
        let arguments: Result<Vec<_>> =
            call.args.iter().zip(&call_types.arguments).map(convert).collect();
        let result = arguments
            .and_then(|arguments| (overload.evaluate)(&arguments, &call_types.result))
            .map_err(|error| exec_datafusion_err!("{error:#}"))?;
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

impl fmt::Debug for OverloadedFunction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl PartialEq for OverloadedFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for OverloadedFunction {}

impl Hash for OverloadedFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
