//! Converts the operands of comparisons where DataFusion's own coercion gives a different answer.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::DataType,
    common::{DFSchema, ScalarValue, config::ConfigOptions, tree_node::Transformed},
    error::Result,
    logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, expr_rewriter::FunctionRewrite, lit},
};

use crate::types::get_timestamp_type;

/// Compares intervals by length, Booleans with numbers as numbers, decimals with floats as floats,
/// and text with timestamps as times.
#[derive(Debug)]
pub struct ComparisonRewrite {
    pub cast: Arc<ScalarUDF>,
    pub to_duration: Arc<ScalarUDF>,
}

impl FunctionRewrite for ComparisonRewrite {
    fn name(&self) -> &str {
        "comparison_operands"
    }

    fn rewrite(
        &self,
        mut expression: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let operands: Vec<&mut Expr> = match &mut expression {
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
                vec![&mut binary.left, &mut binary.right]
            }
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::InList(test) => [&mut *test.expr].into_iter().chain(&mut test.list).collect(),
            _ => return Ok(Transformed::no(expression)),
        };
        let types: Vec<DataType> =
            operands.iter().map(|operand| operand.get_type(schema)).collect::<Result<_>>()?;
        let has_number = types.iter().any(DataType::is_numeric);
        let has_float = types.iter().any(DataType::is_floating);
        let timestamp_type =
            types.iter().find(|operand| matches!(operand, DataType::Timestamp(..)));
        let mut is_changed = false;
        for (operand, data_type) in operands.into_iter().zip(&types) {
            let cast_to = |target: DataType| -> Result<Expr> {
                Ok(self.cast.call(vec![operand.clone(), lit(ScalarValue::try_from(target)?)]))
            };
            *operand = match (data_type, timestamp_type) {
                (DataType::Interval(_), _) => self.to_duration.call(vec![operand.clone()]),
                (DataType::Boolean, _) if has_number => cast_to(DataType::Int64)?,
                (DataType::Decimal128(..), _) if has_float => cast_to(DataType::Float64)?,
                (DataType::Utf8, Some(timestamp_type)) => {
                    cast_to(get_timestamp_type(timestamp_type))?
                }
                _ => continue,
            };
            is_changed = true;
        }
        Ok(Transformed::new_transformed(expression, is_changed))
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}
