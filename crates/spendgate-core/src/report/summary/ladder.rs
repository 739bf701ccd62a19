//! The stress ladder as a table.

use super::{Page, Table};
use crate::report::Ladder;

impl Page {
    pub(super) fn ladder(&mut self, ladder: &Ladder) {
        let mut table = Table::new(Ladder::HEADINGS);
        ladder.rungs.iter().for_each(|rung| table.row(rung.cells()));
        self.table(&table);
        self.gap();
        ladder.conclusions().iter().for_each(|line| self.line(2, line));
    }
}
