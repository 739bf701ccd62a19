//! Text in columns.

use unicode_width::UnicodeWidthStr;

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
            .map(|column| (column, cells(column).map(|cell| cell.width()).max().unwrap_or_default()))
            .collect();
        let line = |row: &Vec<String>| {
            let padded = widths.iter().map(|&(column, width)| {
                let cell = row.get(column).map_or("", String::as_str);
                let padding = " ".repeat(width - cell.width());
                if column == 0 || self.0[0][column].is_empty() {
                    format!("{cell}{padding}")
                } else {
                    format!("{padding}{cell}")
                }
            });
            padded.collect::<Vec<_>>().join("   ").trim_end().to_owned()
        };
        self.0.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_combining_characters_are_padded_by_their_width_on_screen() {
        let mut table = Table::new(["case", "cost"]);
        table.row(["注文確認", "1"]);
        table.row(["cafe\u{301}", "二十"]);
        assert_eq!(table.lines(), ["case       cost", "注文確認      1", "cafe\u{301}       二十"]);
    }
}
