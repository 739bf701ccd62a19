//! Text in columns.

use crate::util::text::printable;

/// The first column is set to the left, and so is any with no heading. Empty columns are left out.
#[derive(Debug)]
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self(Vec::new());
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.0.push(cells.into_iter().map(|cell| printable(cell.as_ref())).collect());
    }

    pub fn lines(&self) -> Vec<String> {
        let cells = |column: usize| self.0.iter().filter_map(move |row| row.get(column));
        let used = (0..self.0[0].len()).filter(|&column| cells(column).skip(1).any(|cell| !cell.is_empty()));
        let widths: Vec<(usize, usize)> = used
            .map(|column| (column, cells(column).map(|cell| cell.chars().count()).max().unwrap_or_default()))
            .collect();
        let line = |row: &Vec<String>| {
            let padded = widths.iter().map(|&(column, width)| {
                let cell = row.get(column).map_or("", String::as_str);
                if column == 0 || self.0[0][column].is_empty() {
                    format!("{cell:<width$}")
                } else {
                    format!("{cell:>width$}")
                }
            });
            padded.collect::<Vec<_>>().join("   ").trim_end().to_owned()
        };
        self.0.iter().map(line).collect()
    }
}
