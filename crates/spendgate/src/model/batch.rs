//! A batch. The exchange that submits it is recorded like that of any unknown endpoint, and each of its requests has a
//! record of its own, which is reserved at once and settled when its result is fetched.

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use http::Request;
use spendgate_core::replay::{Arrival, billing};
use spendgate_core::{Bill, Failure, FailureKind, RecordKind, Reply, Source, Usage};
use spendgate_wire::batch::{Carried, Item, Submission};
use spendgate_wire::{Rendered, unmetered};

use super::batch_keys;
use super::client::{Client, Outcome};
use super::respond::respond;
use super::unmetered::{exchange, pass, whole};
use crate::Session;
use crate::session::Attempt;

/// Keeps the records of one batch from mingling with those of another, since only their order ties them together.
static OPENING: Mutex<()> = Mutex::new(());

pub(super) async fn submit(
    session: &Session,
    arrival: Arrival,
    mut submission: Submission,
    request: Request<Bytes>,
    client: Client,
) -> Outcome {
    let is_upload = matches!(submission.carried, Carried::Upload(_));
    let items = match &mut submission.carried {
        Carried::Upload(items) | Carried::Requests(items) => std::mem::take(items),
        Carried::File(id) => session.uploaded_batch(id),
    };
    // The file was uploaded before this run, so nothing is known of its requests.
    let Some(first) = items.first() else { return pass(session, arrival, request, client).await };
    let part = session.recognise_case_by(&Arrival { request: first.request.clone(), ..arrival.clone() });
    let keys = Vec::from_iter(items.iter().map(|item| item.key.as_str())).join("\n");
    let asked = unmetered::request(request.method(), request.uri(), &Default::default(), keys.as_bytes());
    let (carrier, is_answered, mut attempts) = {
        let _turn = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
        let request = batch_keys::as_recorded(&part, &asked);
        let carrier = session.open(Arrival { kind: RecordKind::Unmetered, request, ..arrival.clone() });
        carrier.edit(|record| record.carries_a_batch = true);
        if carrier.is_live() {
            carrier.edit(|record| record.request = asked.into());
        }
        let is_answered = carrier.is_live() || has_recorded_answer(&carrier);
        // No batch will follow an upload that is refused, so its requests are priced now.
        let spent = if is_upload && is_answered { &[][..] } else { &items };
        let open =
            |item: &Item| carrier.open_beside(Arrival { request: item.request.clone(), ..arrival.clone() });
        let attempts = Vec::from_iter(spent.iter().map(open));
        (carrier, is_answered, attempts)
    };
    if is_upload && is_answered {
        let (head, body) = whole(exchange(carrier, request, client).await?).await?;
        if let Some(id) = submission.id(&head.headers, &body) {
            session.note_uploaded_batch(id, items);
        }
        return Ok(super::unmetered::response(head, body));
    }
    let part = carrier.session.clone();
    let charges = Vec::from_iter(items.iter().map(|item| item.call.charge(Usage::default())));
    if let Err(why) = Attempt::admit_batch(&mut attempts, &charges).await {
        return refuse(carrier, attempts, &why, true);
    }
    if !carrier.is_live() {
        attempts.iter_mut().zip(&items).for_each(|(attempt, item)| replay(attempt, item));
        if !is_answered {
            return refuse(carrier, attempts, "this batch is not in the recording", false);
        }
        let own_keys = batch_keys::follow_requests(&carrier, &attempts, &items);
        drop(attempts);
        let (head, body) = whole(exchange(carrier, request, client).await?).await?;
        if let Some(id) = submission.id(&head.headers, &body).filter(|_| !own_keys.is_empty()) {
            part.state().batches.add_replayed(&submission, id, own_keys);
        }
        return Ok(super::unmetered::response(head, body));
    }
    // From here on, an agent that stops waiting has not stopped the batch.
    attempts.iter_mut().zip(&charges).for_each(|(attempt, charge)| attempt.mark_sent(charge.clone()));
    let (head, body) = whole(exchange(carrier, request, client).await?).await?;
    if head.status.is_success() {
        attempts.iter_mut().zip(charges).for_each(|(attempt, charge)| attempt.bill_until_fetched(charge));
        let records = attempts.iter().map(|attempt| attempt.index).zip(items);
        let id = submission.id(&head.headers, &body).unwrap_or_default();
        part.state().batches.add(&submission, id, records);
    } else {
        for (attempt, item) in attempts.iter_mut().zip(&items) {
            let failure = item.call.read_failure(head.status.as_u16(), &head.headers, &body);
            attempt.bill(Bill::default(), || None);
            attempt.deliver(Reply::default(), failure);
        }
    }
    Ok(super::unmetered::response(head, body))
}

fn refuse(mut carrier: Attempt, attempts: Vec<Attempt>, why: &str, for_good: bool) -> Outcome {
    for mut attempt in attempts {
        attempt.deliver(Reply::default(), Some(Failure::new(FailureKind::Refused, why)));
    }
    carrier.refuse(why, for_good);
    Ok(respond(Rendered::refusal(why)))
}

fn has_recorded_answer(carrier: &Attempt) -> bool {
    let exchanges = carrier.session.plan().replies.recording().map_or(&[][..], |it| it.exchanges());
    carrier.read(|record, _| {
        record.fit.exchange().is_some()
            || exchanges.iter().any(|it| it.request.callee == record.request.callee)
    })
}

/// Prices a request from its recorded reply. The agent gets that reply from the recorded results.
fn replay(attempt: &mut Attempt, item: &Item) {
    let recording = attempt.session.plan().replies.recording().cloned();
    let asked = item.call.charge(Usage::default());
    let chosen = attempt.read(|record, _| record.fit.exchange());
    let exchange = recording.as_ref().zip(chosen).map(|(recording, chosen)| &recording.exchanges()[chosen]);
    let bill = attempt.read(|record, estimator| match exchange {
        Some(exchange) => billing::bill(record, exchange, asked, None, estimator),
        None => billing::bill_for_miss(&record.request, recording.as_deref(), asked, estimator),
    });
    if exchange.is_none() {
        attempt.edit(|record| record.source = Source::Synthetic);
    }
    attempt.bill(bill.at_tier_of(&item.request), || None);
    let (reply, failure) = exchange.map(|it| (it.reply.clone(), it.failure.clone())).unwrap_or_default();
    attempt.deliver(reply, failure);
}
