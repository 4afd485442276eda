//! Exact quantiles and the mode: aggregates that sort their group's values.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray},
        compute::{SortOptions, cast, partition, sort},
        datatypes::{DataType, Field, FieldRef, Float64Type},
    },
    common::{ScalarValue, not_impl_err, plan_err},
    error::Result,
    functions_aggregate::array_agg::ArrayAggAccumulator,
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
        function::{AccumulatorArgs, StateFieldsArgs},
        utils::{AggregateOrderSensitivity, format_state_name},
    },
    physical_expr::expressions::Literal,
};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Statistic {
    ContinuousQuantile,
    DiscreteQuantile,
    Mode,
}

/// Returns `quantile_cont(x, fraction)`, `quantile_disc(x, fraction)` and `mode(x)`.
pub fn create_functions() -> [Arc<AggregateUDF>; 3] {
    [Statistic::ContinuousQuantile, Statistic::DiscreteQuantile, Statistic::Mode].map(|statistic| {
        let parameter_count = if statistic == Statistic::Mode { 1 } else { 2 };
        let signature = Signature::any(parameter_count, Volatility::Immutable);
        Arc::new(AggregateUDF::from(SortingAggregate { statistic, signature }))
    })
}

#[derive(Debug, Eq, Hash, PartialEq)]
struct SortingAggregate {
    statistic: Statistic,
    signature: Signature,
}

impl AggregateUDFImpl for SortingAggregate {
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::ContinuousQuantile => "quantile_cont",
            Statistic::DiscreteQuantile => "quantile_disc",
            Statistic::Mode => "mode",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let can_interpolate =
            matches!(types[0], DataType::Float64 | DataType::Timestamp(..) | DataType::Duration(_));
        if self.statistic == Statistic::ContinuousQuantile && !can_interpolate {
            return plan_err!("`median` and `quantile_cont` need numbers, timestamps or intervals");
        }
        Ok(types[0].clone())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list_type = DataType::new_list(arguments.return_field.data_type().clone(), true);
        Ok(vec![Field::new(format_state_name(arguments.name, "values"), list_type, true).into()])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct {
            return not_impl_err!("DISTINCT in `{}`", self.name());
        }
        let fraction = match arguments.exprs.get(1) {
            None => 0.0,
            Some(argument) => {
                let literal = argument.downcast_ref::<Literal>();
                match literal.map(|literal| literal.value().cast_to(&DataType::Float64)) {
                    Some(Ok(ScalarValue::Float64(Some(fraction @ -1.0..=1.0)))) => fraction,
                    _ => {
                        return plan_err!(
                            "the fraction of `{}` must be a constant from 0 to 1",
                            self.name()
                        );
                    }
                }
            }
        };
        let data_type = arguments.return_field.data_type().clone();
        let values = ArrayAggAccumulator::try_new(&data_type, true)?;
        Ok(Box::new(SortingAccumulator { statistic: self.statistic, fraction, data_type, values }))
    }
}

#[derive(Debug)]
struct SortingAccumulator {
    statistic: Statistic,
    /// Negative to count from the largest value.
    fraction: f64,
    data_type: DataType,
    values: ArrayAggAccumulator,
}

impl SortingAccumulator {
    fn interpolate(&self, sorted: &ArrayRef) -> Result<ScalarValue> {
        let position = self.fraction.abs() * (sorted.len() - 1) as f64;
        let neighbors = sorted.slice(position as usize, if position.fract() > 0.0 { 2 } else { 1 });
        let is_real = self.data_type == DataType::Float64;
        let neighbors = if is_real { neighbors } else { cast(&neighbors, &DataType::Int64)? };
        let neighbors = cast(&neighbors, &DataType::Float64)?;
        let value = match neighbors.as_primitive::<Float64Type>().values()[..] {
            [low, high] if low != high => low * (1.0 - position.fract()) + high * position.fract(),
            ref equal => equal[0],
        };
        match is_real {
            true => Ok(value.into()),
            false => ScalarValue::from(value.round() as i64).cast_to(&self.data_type),
        }
    }
}

impl Accumulator for SortingAccumulator {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.update_batch(&arguments[..1])
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.retract_batch(&arguments[..1])
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.values.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.values.merge_batch(states)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.size()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let list = self.values.evaluate()?.to_array()?;
        let values = list.as_list::<i32>().value(0);
        if values.is_empty() {
            return ScalarValue::try_from(&self.data_type);
        }
        let options = SortOptions::default().with_descending(self.fraction.is_sign_negative());
        let sorted = sort(&values, Some(options))?;
        let index = match self.statistic {
            Statistic::ContinuousQuantile => return self.interpolate(&sorted),
            Statistic::DiscreteQuantile => {
                // The tolerance undoes rounding error, as in 0.07 * 100.
                let rank = (self.fraction.abs() * sorted.len() as f64 * (1.0 - 1e-14)).ceil();
                (rank as usize).saturating_sub(1)
            }
            Statistic::Mode => {
                let runs = partition(std::slice::from_ref(&sorted))?.ranges();
                runs.iter().rev().max_by_key(|run| run.len()).map_or(0, |run| run.start)
            }
        };
        ScalarValue::try_from_array(&sorted, index)
    }
}
