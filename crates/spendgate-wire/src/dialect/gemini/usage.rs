//! Gemini's `usageMetadata`.

use spendgate_core::{Basis, Bill, Charge, Usage};

use crate::Json;
use crate::dialect::openai::{add_extra, set_service_tier};

/// The price table's word for a modality, and the names and numbers that Google has for it.
const MODALITIES: [(&str, &[&str]); 3] =
    [("image", &["IMAGE", "2", "DOCUMENT", "5"]), ("video", &["VIDEO", "3"]), ("audio", &["AUDIO", "4"])];

pub(super) fn read(document: &Json) -> Option<Bill> {
    let counts = &document["usageMetadata"];
    let input = counts["promptTokenCount"].u64()? + counts["toolUsePromptTokenCount"].count();
    let thoughts = counts["thoughtsTokenCount"].count();
    let usage = Usage::new(input, counts["candidatesTokenCount"].count() + thoughts)
        .with_cache(counts["cachedContentTokenCount"].count(), 0, 0)
        .with_reasoning(thoughts);

    let mut charge = Charge { usage, ..Charge::default() };
    set_service_tier(&mut charge, counts["serviceTier"].or(&document["serviceTier"]));
    if let Some(tier) = counts["trafficType"].text().strip_prefix("ON_DEMAND_") {
        set_service_tier(&mut charge, &tier.into());
    }
    add_modalities(&mut charge, counts);
    add_extra(&mut charge, "web_searches", searches(document));
    add_extra(&mut charge, "maps_searches", used_maps(document).into());
    let disputed_total = counts["totalTokenCount"].u64().filter(|&total| total != usage.total_tokens());
    Some(Bill { disputed_total, ..Bill::new(Basis::Reported, charge) })
}

fn add_modalities(charge: &mut Charge, counts: &Json) {
    for (modality, names) in MODALITIES {
        let tokens = |list: &str| {
            let details = counts[list].items().iter();
            let matching = details.filter(|detail| names.contains(&detail["modality"].to_text().as_str()));
            matching
                .map(|detail| detail["tokenCount"].count())
                .fold(0, u64::saturating_add)
                .min(u32::MAX.into())
        };
        let input = tokens("promptTokensDetails")
            + tokens("promptTokenDetails")
            + tokens("toolUsePromptTokensDetails");
        add_extra(charge, &format!("input_{modality}_tokens"), input);
        add_extra(charge, &format!("cache_{modality}_read_tokens"), tokens("cacheTokensDetails"));
        add_extra(charge, &format!("output_{modality}_tokens"), tokens("candidatesTokensDetails"));
    }
}

/// Counts the searches that are billed. Grounding is billed by the query since Gemini 3, and by the prompt before it.
fn searches(document: &Json) -> u64 {
    let candidates = document["candidates"].items().iter();
    let grounded = candidates.map(|candidate| &candidate["groundingMetadata"]);
    let queries = grounded.flat_map(|grounding| {
        grounding["webSearchQueries"].items().iter().chain(grounding["imageSearchQueries"].items())
    });
    let queries = queries.filter(|query| !query.text().is_empty()).count() as u64;
    let by_prompt =
        ["gemini-1", "gemini-2"].iter().any(|family| document["modelVersion"].text().contains(family));
    if by_prompt { queries.min(1) } else { queries }
}

fn used_maps(document: &Json) -> bool {
    let candidates = document["candidates"].items().iter();
    let mut sources =
        candidates.flat_map(|candidate| candidate["groundingMetadata"]["groundingChunks"].items());
    sources.any(|source| source["maps"].is_object())
}
