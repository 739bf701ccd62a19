//! History that says nothing of the task. It is plain prose, so that every tokenizer counts it much alike.

/// Each piece of history starts with these words.
pub(super) const HEADING: &str = "Archived notes, part";

const WHO: [&str; 7] = [
    "The night porter",
    "A visiting teacher",
    "The head gardener",
    "An old neighbour",
    "The ferry captain",
    "A young painter",
    "The town clerk",
];
const DID: [&str; 11] = [
    "walked past",
    "wrote about",
    "asked after",
    "took a picture of",
    "waited near",
    "spoke well of",
    "drew",
    "looked across at",
    "read up on",
    "thought about",
    "measured",
];
const WHAT: [&str; 13] = [
    "the stone bridge",
    "the north meadow",
    "the reading room",
    "the water tower",
    "the pear trees",
    "the harbour wall",
    "the school yard",
    "the clock house",
    "the river path",
    "the green door",
    "the old mill",
    "the far hill",
    "the market square",
];
const WHEN: [&str; 5] = [
    "before the rain came",
    "early in the spring",
    "on a quiet afternoon",
    "as the light went",
    "after lunch",
];

/// Returns the piece of history with this number, counted from 0.
pub(super) fn piece(number: usize, sentences: usize) -> String {
    let mut text = format!("{}\n", heading(number));
    // The lists' lengths share no factor, so no sentence repeats within 5,005 sentences.
    for index in (number * 1201..).take(sentences) {
        let words = [&WHO[..], &DID, &WHAT, &WHEN].map(|list| list[index % list.len()]);
        text += &words.join(" ");
        text += if index % 8 == 7 { ".\n" } else { ". " };
    }
    text + "\n\n"
}

pub(super) fn heading(number: usize) -> String {
    format!("{HEADING} {}, which need no action:", number + 1)
}
