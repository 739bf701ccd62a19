//! Prompt blocks: the dialect-neutral pieces that requests and replies are made of.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::util::placeholder::{self, REDACTED};
use crate::util::{Digest, Memo, Scrubber, TextSize, is_default, weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockKind {
    ToolDefinition,
    System,
    User,
    Assistant,
    Reasoning,
    ToolCall,
    /// A call that the provider runs itself, or its result.
    ServerTool,
    ToolResult,
    /// An image, sound or file. Its text is a short label, never the data.
    Media,
}

impl BlockKind {
    /// Whether a model wrote it.
    pub fn is_reply(self) -> bool {
        matches!(self, Self::Assistant | Self::Reasoning | Self::ToolCall | Self::ServerTool)
    }

    /// Whether it sets a conversation up, as opposed to being part of it.
    pub fn is_setup(self) -> bool {
        matches!(self, Self::ToolDefinition | Self::System)
    }
}

/// The dimensions of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pixels {
    pub width: u32,
    pub height: u32,
    /// The model is to see only a thumbnail.
    #[serde(default, skip_serializing_if = "is_default")]
    pub low_detail: bool,
}

/// One piece of a prompt or reply. Immutable once built, since it caches its hash and size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    kind: BlockKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    error: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    opaque_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pixels: Option<Pixels>,
    /// Identifies the data of an attachment that was sent inline, and is no image of known dimensions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    data_hash: Option<Box<str>>,
    /// Roughly how many bytes of long values redaction has removed from the text.
    #[serde(default, skip_serializing_if = "is_default")]
    redacted_bytes: u64,
    text: String,
    /// What was removed from the text. It is no part of the block's identity, and is never written.
    #[serde(skip)]
    removed: Option<Arc<Removed>>,
    /// The size of a text that was not kept.
    #[serde(skip)]
    abridged_bytes: Option<u32>,
    #[serde(skip)]
    digest: OnceLock<Digest>,
    #[serde(skip)]
    size: OnceLock<TextSize>,
}

/// A block's text before values were removed from it. A recording has labelled placeholders for the values.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Removed {
    text: String,
    places: Vec<Range<usize>>,
}

impl Hash for Removed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.places.iter().for_each(|place| self.text[place.clone()].hash(state));
    }
}

impl Block {
    /// The name of the text of a request to an unknown endpoint.
    pub const BODY: &str = "body";

    /// A removed value's length is kept in whole steps of this many bytes, so growth shows and a password's length does not.
    pub(crate) const REDACTED_STEP: usize = 256;

    pub fn new(kind: BlockKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            name: None,
            id: None,
            error: false,
            opaque_bytes: 0,
            pixels: None,
            data_hash: None,
            redacted_bytes: 0,
            text: text.into(),
            removed: None,
            abridged_bytes: None,
            digest: OnceLock::new(),
            size: OnceLock::new(),
        }
    }

    /// A block whose long text was not kept. It has a label instead, which is equal where the hashes are.
    pub fn abridged(kind: BlockKind, hash: u128, bytes: u32) -> Self {
        Self { abridged_bytes: Some(bytes), ..Self::new(kind, format!("[long text {hash:032x}]")) }
    }

    /// Names the tool that this block defines, calls or answers for.
    pub fn named(self, name: Option<&str>) -> Self {
        Self { name: name.map(str::to_owned), digest: OnceLock::new(), ..self }
    }

    /// Sets the id that ties a tool call to its result.
    pub fn with_id(self, id: Option<&str>) -> Self {
        Self { id: id.filter(|id| !id.is_empty()).map(str::to_owned), ..self }
    }

    /// Marks a tool result as an error.
    pub fn failed(self, error: bool) -> Self {
        Self { error, ..self }
    }

    /// Notes data that is sent but is not text: encrypted reasoning, or media.
    pub fn with_opaque_bytes(self, bytes: usize) -> Self {
        Self { opaque_bytes: bytes as u64, ..self }
    }

    pub fn with_pixels(self, pixels: Option<Pixels>) -> Self {
        Self { pixels, ..self }
    }

    /// Notes what an attachment holds.
    pub fn with_data(self, data: Option<&str>) -> Self {
        Self { data_hash: data.map(|data| Digest::of([data]).to_string().into()), ..self }
    }

    /// Whether both are attachments whose data is known, and differs.
    pub(crate) fn has_other_data_than(&self, other: &Self) -> bool {
        self.data_hash.as_ref().zip(other.data_hash.as_ref()).is_some_and(|(own, other)| own != other)
    }

    pub fn with_text(&self, text: impl Into<String>) -> Self {
        Self {
            name: self.name.clone(),
            id: self.id.clone(),
            pixels: self.pixels,
            data_hash: self.data_hash.clone(),
            redacted_bytes: self.redacted_bytes,
            ..Self::new(self.kind, text)
        }
        .failed(self.error)
        .with_opaque_bytes(self.opaque_bytes as usize)
    }

    /// Returns the block with a plain placeholder in each of these ranges of its text.
    pub(crate) fn without(&self, places: Vec<Range<usize>>) -> Self {
        if places.is_empty() {
            return self.clone();
        }
        let in_whole = |offset: usize| match self.gaps().take_while(|(gap, _)| *gap < offset).last() {
            Some((gap, place)) => place.end + offset.saturating_sub(gap + REDACTED.len()),
            None => offset,
        };
        let places = places.into_iter().map(|place| in_whole(place.start)..in_whole(place.end));
        let places = placeholder::merged(places.chain(self.removed_places().iter().cloned()).collect());
        // The provider's own count says how long a reply was, so its lost bytes are not counted.
        let lost = |places: &[Range<usize>]| {
            let bytes = places.iter().map(|place| place.len() - place.len() % Self::REDACTED_STEP);
            if self.kind.is_reply() { 0 } else { bytes.sum::<usize>() as u64 }
        };
        Self {
            redacted_bytes: self.redacted_bytes + lost(&places).saturating_sub(lost(self.removed_places())),
            ..self.with_text(placeholder::replace(self.whole_text(), places.clone(), |_| REDACTED))
        }
        .remembering(Removed { text: self.whole_text().to_owned(), places })
    }

    fn remembering(self, removed: Removed) -> Self {
        Self { removed: Some(Arc::new(removed)), ..self }
    }

    /// Returns the block with the text of another, and with what was removed from that.
    pub(crate) fn with_text_of(&self, other: &Self) -> Self {
        Self {
            removed: other.removed.clone(),
            redacted_bytes: other.redacted_bytes,
            ..self.with_text(&other.text)
        }
    }

    /// The text before any value was removed from it.
    pub(crate) fn whole_text(&self) -> &str {
        self.removed.as_ref().map_or(&self.text, |removed| &removed.text)
    }

    /// The ranges of [`Self::whole_text`] that were removed.
    pub(crate) fn removed_places(&self) -> &[Range<usize>] {
        self.removed.as_ref().map_or(&[], |removed| &removed.places)
    }

    /// Returns each removed value, with the offset of its placeholder in the text.
    pub(crate) fn removed_values(&self) -> impl Iterator<Item = (usize, String)> {
        self.gaps().map(|(gap, place)| (gap, placeholder::value_at(self.whole_text(), place.clone())))
    }

    fn gaps(&self) -> impl Iterator<Item = (usize, &Range<usize>)> {
        self.removed_places().iter().scan((0, 0), |(end, end_in_whole), place| {
            let gap = *end + place.start - *end_in_whole;
            (*end, *end_in_whole) = (gap + REDACTED.len(), place.end);
            Some((gap, place))
        })
    }

    /// Returns a key that also tells apart blocks which differ only in what was removed from them.
    pub(crate) fn with_removed(&self) -> (&Self, Option<&Removed>) {
        (self, self.removed.as_deref())
    }

    /// Whether it is a client's note to the provider, which Claude Code sends as the first block of its system prompt.
    pub(crate) fn is_header(&self) -> bool {
        self.kind == BlockKind::System && self.text.starts_with("x-anthropic-billing-header:")
    }

    /// Its text as people compare it, line by line. It is scrubbed whole, since a line may hold only a part of a credential.
    pub(crate) fn readable(&self, scrubber: &Scrubber) -> String {
        let text = scrubber.scrub(self.text());
        let json = (self.kind() == BlockKind::ToolDefinition).then(|| text.parse::<serde_json::Value>().ok());
        json.flatten().map_or(text, |json| format!("{json:#}"))
    }

    /// Whether it is something that was said in a conversation, as opposed to its set-up or the model's thoughts.
    pub(crate) fn is_message(&self) -> bool {
        !self.kind.is_setup() && self.kind != BlockKind::Reasoning
    }

    pub(crate) fn redacted_bytes(&self) -> u64 {
        self.redacted_bytes
    }

    pub fn kind(&self) -> BlockKind {
        self.kind
    }

    /// The text. For a tool call it is the arguments; for a tool definition, its JSON.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The size of the text, even if it was not kept.
    pub fn text_bytes(&self) -> u64 {
        self.abridged_bytes.map_or(self.text.len() as u64, u64::from)
    }

    pub fn is_abridged(&self) -> bool {
        self.abridged_bytes.is_some()
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub fn is_error(&self) -> bool {
        self.error
    }

    pub fn opaque_bytes(&self) -> u64 {
        self.opaque_bytes
    }

    pub fn pixels(&self) -> Option<Pixels> {
        self.pixels
    }

    /// The model that a tool of the provider's own is told to use, such as an advisor's.
    pub fn model_of_tool(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Definition {
            model: String,
        }
        if self.kind != BlockKind::ToolDefinition {
            return None;
        }
        serde_json::from_str::<Definition>(&self.text).ok().map(|definition| definition.model)
    }

    /// Identifies the content. The id is left out, since it differs on every run.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| match self.redacted_bytes {
            0 => self.digest_with_text(&self.text),
            bytes => self.digest_with_text(&self.text).then(Digest::quick(bytes.to_le_bytes())),
        })
    }

    pub(crate) fn digest_with_text(&self, text: &str) -> Digest {
        let kind = Digest::quick([self.kind as u8]);
        kind.then(Digest::quick(self.name().unwrap_or_default())).then(Digest::quick(text))
    }

    pub(crate) fn size(&self) -> TextSize {
        thread_local!(static SIZES: Memo<TextSize, 1024> = Memo::default());
        let measure =
            |sizes: &Memo<_, _>| sizes.get_or(Digest::quick(&self.text), || TextSize::of(&self.text));
        *self.size.get_or_init(|| SIZES.with(measure))
    }

    /// Its size, or for a text that was not kept a guess from its length.
    pub(crate) fn text_size(&self) -> TextSize {
        if self.is_abridged() { TextSize::of_unread(self.text_bytes()) } else { self.size() }
    }

    /// The text, with a tool call's arguments in one spelling, whatever their key order, spacing and `.0`s.
    pub fn canonical_text(&self) -> std::borrow::Cow<'_, str> {
        if self.kind == BlockKind::ToolCall
            && weight::fits(self.text.as_bytes())
            && let Ok(mut arguments) = serde_json::from_str::<serde_json::Value>(&self.text)
        {
            arguments.sort_all_objects();
            shorten_whole_numbers(&mut arguments);
            return arguments.to_string().into();
        }
        self.text.as_str().into()
    }

    /// A tool call's arguments, if they are a JSON object.
    pub(crate) fn arguments(&self) -> Option<serde_json::Map<String, serde_json::Value>> {
        weight::fits(self.text.as_bytes()).then(|| serde_json::from_str(&self.canonical_text()).ok())?
    }

    /// Whether a tool call has every argument of another, and perhaps more.
    pub(crate) fn has_arguments_of(&self, other: &Self) -> bool {
        let own = self.arguments().unwrap_or_default();
        other
            .arguments()
            .is_some_and(|others| others.iter().all(|(name, value)| own.get(name) == Some(value)))
    }

    /// What to call this block in a message to a person.
    pub fn label(&self) -> String {
        let name = self.name().unwrap_or("unknown");
        match self.kind {
            BlockKind::ToolDefinition => format!("the definition of tool {name}"),
            BlockKind::System => "the system prompt".into(),
            BlockKind::User if name == Self::BODY => "the body".into(),
            BlockKind::User => "a user message".into(),
            BlockKind::Assistant | BlockKind::Reasoning => "an assistant message".into(),
            BlockKind::ToolCall | BlockKind::ServerTool => format!("a call of tool {name}"),
            BlockKind::ToolResult => format!("a result of tool {name}"),
            BlockKind::Media => "an attachment".into(),
        }
    }

    /// Whether an equal block is also the same in what is no part of its identity.
    fn can_stand_for(&self, equal: &Self) -> bool {
        (&self.removed, self.pixels, &self.data_hash, self.abridged_bytes)
            == (&equal.removed, equal.pixels, &equal.data_hash, equal.abridged_bytes)
    }

    fn identity(&self) -> (Digest, Option<&str>, bool, u64) {
        (self.digest(), self.id(), self.error, self.opaque_bytes)
    }
}

fn shorten_whole_numbers(value: &mut serde_json::Value) {
    use serde_json::Value::{Array, Number, Object};
    match value {
        Array(items) => items.iter_mut().for_each(shorten_whole_numbers),
        Object(fields) => fields.values_mut().for_each(shorten_whole_numbers),
        Number(number) => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

impl PartialEq for Block {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Block {}

impl Hash for Block {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.digest(), self.id()).hash(state);
    }
}

/// Holds each distinct block once, however often a history is sent and however many cases have it.
#[derive(Debug, Default)]
pub struct Interner(HashSet<Arc<Block>>);

impl Interner {
    pub fn intern(&mut self, blocks: &mut [Arc<Block>]) {
        for block in blocks {
            match self.0.get(block) {
                Some(held) if held.can_stand_for(block) => *block = held.clone(),
                Some(_) => {}
                None => drop(self.0.insert(block.clone())),
            }
        }
    }

    /// Offers blocks that are held anyway in the place of equal ones.
    pub fn offer(&mut self, blocks: &[Arc<Block>]) {
        self.0.extend(blocks.iter().cloned());
    }
}
