//! The words of the simulated prompts. Each is one token, so the model can count them without a tokenizer.

const TEMPLATES: [&str; 4] =
    ["Where is my parcel with", "Please send a refund for", "Get me a manager about", "Write an essay on"];
const ITEMS: [&str; 12] =
    ["lamp", "desk", "chair", "table", "phone", "clock", "book", "shirt", "watch", "bed", "door", "camera"];
const VOCABULARY: [&str; 64] = [
    "order", "price", "store", "time", "water", "paper", "market", "house", "number", "people", "letter",
    "money", "road", "city", "night", "story", "point", "group", "place", "week", "month", "year", "friend",
    "power", "game", "line", "law", "car", "team", "idea", "body", "level", "office", "health", "art", "war",
    "party", "result", "change", "morning", "reason", "moment", "air", "force", "food", "music", "field",
    "plan", "bank", "garden", "river", "light", "glass", "stone", "wood", "green", "small", "large", "early",
    "open", "clear", "short", "warm", "cold",
];

/// What a test asks. The questions are a grid of templates by items, so two of them may differ in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Question(pub(crate) usize);

impl Question {
    pub(crate) const COUNT: usize = TEMPLATES.len() * ITEMS.len();
    /// The question that every test opens with, in a project whose tests open alike.
    pub(crate) const GREETING: Self = Self(Self::COUNT);
    /// Stands for the work of embedding the documents.
    pub(crate) const INDEX: Self = Self(Self::COUNT + 1);

    pub(crate) fn sentence(self) -> String {
        match self {
            Self::GREETING => "Handle the next ticket in the queue.".into(),
            Self::INDEX => "(no question)".into(),
            Self(at) => format!("{} the {}.", TEMPLATES[at % TEMPLATES.len()], ITEMS[at / TEMPLATES.len()]),
        }
    }

    /// Whether a model that has slow replies gives one to this question.
    pub(crate) fn is_hard(self) -> bool {
        self.0 < Self::COUNT && self.0.is_multiple_of(3)
    }

    /// The question that a text starts with.
    pub(crate) fn starting(text: &str) -> Self {
        let (start, item) =
            text.split('.').next().and_then(|sentence| sentence.rsplit_once(" the ")).expect("a question");
        let template = TEMPLATES.iter().position(|template| *template == start);
        match template.zip(ITEMS.iter().position(|known| *known == item)) {
            Some((template, item)) => Self(item * TEMPLATES.len() + template),
            None => Self::GREETING,
        }
    }
}

/// A word for each number that a history uses.
pub(crate) fn word(number: usize) -> &'static str {
    VOCABULARY[number]
}

/// `count` words, each with a space before it. A longer text of the same seed starts with the shorter one.
pub(crate) fn words(seed: usize, count: usize) -> String {
    let mut state = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut text = String::with_capacity(7 * count);
    for _ in 0..count {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        text.push(' ');
        text.push_str(VOCABULARY[(state >> 58) as usize]);
    }
    text
}

/// The words and full stops of a text.
pub(crate) fn tokens(text: &str) -> u64 {
    (1 + text.matches(' ').count() + text.matches('.').count()) as u64
}
