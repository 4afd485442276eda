//! Writes rows as they arrive, in any format and in bounded memory.

use std::io::{self, Write};

use anyhow::Result;
use serde::{Serializer, ser::SerializeSeq};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::document::{
    Block, Document, Format, escape_table_cell, is_numeric, plain, printable,
    render_markdown_header, render_markdown_row,
};

/// A table's layout comes from its first rows, up to both of these limits.
const MAX_SAMPLE_ROWS: usize = 1000;
const MAX_SAMPLE_BYTES: usize = 1 << 20;
/// A column is as wide as its lines of up to this width. A longer line is printed whole, but other
/// rows are not padded to it.
const MAX_PADDED_WIDTH: usize = 80;
/// A column is also as wide as its median cell, up to this width.
const MAX_MEDIAN_WIDTH: usize = 200;
const COLUMN_GAP: usize = 2;

/// Writes `rows`, each of which has one value for each of `columns`. Nothing is written if the
/// first row is an error.
pub fn write_rows(
    columns: &[String],
    rows: impl Iterator<Item = Result<Vec<Value>>>,
    format: Format,
    out: &mut impl Write,
) -> Result<()> {
    let mut rows = rows.peekable();
    rows.next_if(Result::is_err).transpose()?;
    match format {
        Format::Json => write_json(columns, rows, out),
        Format::Csv => write_csv(columns, rows, out),
        Format::Table => write_table(columns, rows.map(convert_to_cells), out),
        Format::Markdown | Format::Html => write_markdown(columns, rows.map(convert_to_cells), out),
    }
}

fn convert_to_cells(row: Result<Vec<Value>>) -> Result<Vec<String>> {
    Ok(row?.iter().map(plain).collect())
}

fn write_json(
    columns: &[String],
    rows: impl Iterator<Item = Result<Vec<Value>>>,
    out: &mut impl Write,
) -> Result<()> {
    let mut serializer = serde_json::Serializer::pretty(&mut *out);
    // As `io::Error`, a closed pipe can be recognized.
    let mut array = serializer.serialize_seq(None).map_err(io::Error::from)?;
    for row in rows {
        let object: Value = columns.iter().zip(row?).collect();
        array.serialize_element(&object).map_err(io::Error::from)?;
    }
    array.end().map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

fn write_csv(
    columns: &[String],
    rows: impl Iterator<Item = Result<Vec<Value>>>,
    out: &mut impl Write,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let mut write_record = |cells: Vec<String>| {
        writer.write_record(cells).map_err(|error| match error.kind() {
            csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
            _ => io::Error::other(error),
        })
    };
    if !columns.is_empty() {
        write_record(columns.iter().map(|column| escape_csv_text(column)).collect())?;
    }
    for row in rows {
        let escape = |value: &Value| value.as_str().map_or_else(|| plain(value), escape_csv_text);
        write_record(row?.iter().map(escape).collect())?;
    }
    Ok(writer.flush()?)
}

/// Prefixes a quote to `text` that a spreadsheet would run as a formula.
fn escape_csv_text(text: &str) -> String {
    match text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) {
        true => format!("'{}", printable(text)),
        false => printable(text),
    }
}

fn take_sample(rows: &mut impl Iterator<Item = Result<Vec<String>>>) -> Result<Vec<Vec<String>>> {
    let mut sample = Vec::new();
    let mut byte_count = 0;
    while sample.len() < MAX_SAMPLE_ROWS
        && byte_count < MAX_SAMPLE_BYTES
        && let Some(row) = rows.next().transpose()?
    {
        byte_count += row.iter().map(String::len).sum::<usize>();
        sample.push(row);
    }
    Ok(sample)
}

fn write_markdown(
    columns: &[String],
    rows: impl Iterator<Item = Result<Vec<String>>>,
    out: &mut impl Write,
) -> Result<()> {
    let mut rows = rows.fuse();
    let sample = take_sample(&mut rows)?;
    writeln!(out, "{}", render_markdown_header(columns, &sample))?;
    for row in sample.into_iter().map(Ok).chain(rows) {
        writeln!(out, "{}", render_markdown_row(&row?))?;
    }
    Ok(())
}

fn write_table(
    columns: &[String],
    rows: impl Iterator<Item = Result<Vec<String>>>,
    out: &mut impl Write,
) -> Result<()> {
    let mut rows = rows.peekable();
    let sample = take_sample(&mut rows)?;
    // On a terminal, a short result is wrapped to the terminal's width, like every other table.
    if comfy_table::Table::new().width().is_some() && rows.peek().is_none() {
        let table = Block::Table { headers: columns.to_vec(), rows: sample };
        return Document::new(vec![table], Value::Null).write(Format::Table, out);
    }
    let layout = TableLayout::measure(columns, &sample);
    layout.write_row(columns, out)?;
    let table_width = layout.columns.iter().map(|column| column.width + COLUMN_GAP).sum();
    writeln!(out, "{}", "─".repeat(table_width))?;
    sample.into_iter().map(Ok).chain(rows).try_for_each(|row| layout.write_row(&row?, out))
}

struct ColumnLayout {
    width: usize,
    is_right_aligned: bool,
}

struct TableLayout {
    columns: Vec<ColumnLayout>,
}

impl TableLayout {
    fn measure(headers: &[String], sample: &[Vec<String>]) -> Self {
        let measure_column = |(index, header)| {
            let cells = sample.iter().map(|row| &row[index]).chain([header]);
            let measure_cell =
                |cell: &String| escape_table_cell(cell).lines().map(str::width).max().unwrap_or(0);
            let mut widths: Vec<usize> = cells.map(measure_cell).collect();
            widths.sort_unstable();
            let median = widths[(widths.len() - 1) / 2].min(MAX_MEDIAN_WIDTH);
            let padded = widths.into_iter().rfind(|&width| width <= MAX_PADDED_WIDTH);
            let width = median.max(padded.unwrap_or(0));
            ColumnLayout { width, is_right_aligned: is_numeric(sample, index) }
        };
        Self { columns: headers.iter().enumerate().map(measure_column).collect() }
    }

    /// Writes as many lines as the tallest of `cells` has.
    fn write_row(&self, cells: &[String], out: &mut impl Write) -> Result<()> {
        let cells: Vec<String> = cells.iter().map(|cell| escape_table_cell(cell)).collect();
        let mut cell_lines: Vec<_> = cells.iter().map(|cell| cell.split('\n').peekable()).collect();
        while cell_lines.iter_mut().any(|lines| lines.peek().is_some()) {
            let mut line = String::new();
            // Spaces are added only once text follows them.
            let mut pending_spaces = 0;
            for (lines, column) in cell_lines.iter_mut().zip(&self.columns) {
                let text = lines.next().unwrap_or_default();
                let padding = column.width.saturating_sub(text.width());
                let left_padding = if column.is_right_aligned { padding } else { 0 };
                pending_spaces += left_padding;
                if !text.is_empty() {
                    line.push_str(&" ".repeat(std::mem::take(&mut pending_spaces)));
                    line.push_str(text);
                }
                pending_spaces += padding - left_padding + COLUMN_GAP;
            }
            writeln!(out, "{line}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use serde_json::json;

    use super::*;

    const FORMATS: [Format; 4] = [Format::Table, Format::Json, Format::Csv, Format::Markdown];

    fn create_rows(texts: Vec<String>) -> impl Iterator<Item = Result<Vec<Value>>> {
        texts.into_iter().map(|text| Ok(vec![json!(text), json!(-1)]))
    }

    fn get_columns() -> [String; 2] {
        ["text", "n"].map(str::to_owned)
    }

    fn render_rows(texts: Vec<String>, format: Format) -> String {
        let mut out = Vec::new();
        write_rows(&get_columns(), create_rows(texts), format, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn streamed_rows_equal_a_document_of_the_same_rows() {
        for texts in [vec![], vec!["=a|<b>\n\u{1b}[2J\tc".to_owned(), "日本語".to_owned()]] {
            for format in FORMATS {
                let values = create_rows(texts.clone()).map(Result::unwrap).collect();
                let rows = factory_query::Rows { columns: get_columns().to_vec(), values };
                let mut expected = Vec::new();
                Document::of_rows(rows, format).write(format, &mut expected).unwrap();
                assert_eq!(
                    render_rows(texts.clone(), format),
                    String::from_utf8(expected).unwrap()
                );
            }
        }
    }

    #[test]
    fn long_cell_is_whole_and_pads_no_other_row() {
        let long_text = "x".repeat(50_000);
        let mut texts = vec!["short".to_owned(); 2 * MAX_SAMPLE_ROWS];
        texts[1] = long_text.clone();
        let table = render_rows(texts, Format::Table);
        let lines: Vec<&str> = table.lines().collect();
        assert_eq!(lines[2..5], ["short  -1", &format!("{long_text}  -1"), "short  -1"]);
        assert_eq!(lines.len(), 2 + 2 * MAX_SAMPLE_ROWS);
    }

    #[test]
    fn endless_rows_stop_with_the_writers_io_error() {
        for format in FORMATS {
            let rows = std::iter::repeat_with(|| Ok(vec![json!("a"), json!(1)]));
            let error =
                write_rows(&get_columns(), rows, format, &mut &mut [0_u8; 100][..]).unwrap_err();
            assert_eq!(error.downcast::<io::Error>().unwrap().kind(), io::ErrorKind::WriteZero);
        }
    }

    #[test]
    fn error_before_the_first_row_writes_nothing() {
        for format in FORMATS {
            let mut out = Vec::new();
            let result =
                write_rows(&get_columns(), [Err(anyhow!("no"))].into_iter(), format, &mut out);
            assert_eq!(result.unwrap_err().to_string(), "no");
            assert_eq!(out, b"");
        }
    }
}
