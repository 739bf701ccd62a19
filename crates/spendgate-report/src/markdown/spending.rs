//! The reports of `advise` and `history`.

use spendgate_core::report::{History, RunReport};

use super::syntax::{fenced, plain, short, table};
use super::{MAX_QUOTED_BYTES, MAX_ROWS, and_more, list};

const MAX_REVISIONS: usize = 100;

pub(super) fn advice(run: &RunReport) -> String {
    let mut blocks = vec![format!("### {}", short(&run.name)), plain(&run.spend_in_words()) + "."];
    let rows = Vec::from_iter(
        run.sites.iter().take(MAX_ROWS).map(|site| site.cells().map(|cell| short(&cell)).into()),
    );
    let sites = table(&["Call site", "Requests", "Tokens", "Cost", "Mostly"], 1, &rows);
    blocks.extend((!rows.is_empty()).then(|| sites + &and_more(run.sites.len(), MAX_ROWS)));
    let savings = run.savings.as_deref().unwrap_or_default().iter().map(|saving| {
        let [amount, finding, remedy] =
            [saving.amount(), saving.finding(), saving.remedy()].map(|text| plain(&text));
        let mut item = format!("`{}` **{amount}**<br>{finding}<br>{remedy}", saving.kind);
        if !saving.details.is_empty() {
            item += &format!("\n{}", fenced("text", &saving.details, MAX_QUOTED_BYTES));
        }
        item.replace('\n', "\n  ")
    });
    blocks.extend(list(savings, MAX_ROWS));
    blocks.extend(run.verdict_on_savings());
    blocks.extend(run.notes.iter().map(|note| format!("<sub>{}</sub>", plain(note))));
    blocks.join("\n\n")
}

pub(super) fn history(history: &History) -> String {
    let rows = history.rows();
    let earlier = rows.len().saturating_sub(MAX_REVISIONS);
    let rows = Vec::from_iter(rows[earlier..].iter().map(|row| row.iter().map(|cell| plain(cell)).collect()));
    let mut blocks = vec![format!("### {}", short(&history.title()))];
    blocks.extend((earlier > 0).then(|| format!("The JSON report has {earlier} earlier changes.")));
    blocks.push(table(&History::HEADINGS, 2, &rows));
    blocks.extend(history.notes.iter().map(|note| format!("<sub>{}</sub>", plain(note))));
    blocks.join("\n\n")
}
