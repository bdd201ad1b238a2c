//! What the routes of the queues and of the intercept have in common.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::{Admin, Call, Error, Json, Result, Right};
use crate::engine::desk::{Action, Hindrance};
use crate::engine::record::MessageId;
use crate::journal::filter::{Filter, Word};
use crate::journal::walk::Area;
use crate::limits;
use crate::runtime::desk::{Desk, Entry, Opened, Refusal, Tally};

#[derive(Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct EntryQuery {
    /// How many entries [default: 100]
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
    /// Go on where the page before ended, by its `next`
    #[arg(long, value_name = "NEXT")]
    pub after: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct EntryPage {
    pub messages: Vec<Entry>,
    /// Leads to more, if there are any.
    pub next: Option<String>,
}

/// What an action is for.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    #[serde(default)]
    pub filter: Filter,
    /// An action with no filter is refused without this.
    #[serde(default)]
    pub all: bool,
    /// Only count, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// Does `work` at the desk, and gives its errors their status.
pub fn at_desk<T>(admin: &Admin, work: impl FnOnce(&Desk<'_>) -> anyhow::Result<T>) -> Result<T> {
    let desk = Desk::new(&admin.control).map_err(Error::conflict)?;
    work(&desk).map_err(|error| match error.downcast_ref() {
        Some(Refusal::Invalid(_)) => Error::invalid(error),
        Some(Refusal::NotFound(_)) => Error::not_found(error),
        None if error.is::<Hindrance>() => Error::unavailable(error),
        None => error.into(),
    })
}

pub fn message_id(text: &str) -> Result<MessageId> {
    MessageId::read(text).map_err(Error::invalid)
}

/// A search by text gives the text away, a letter at a time.
pub fn check_rights(call: &Call, filter: &Filter) -> Result<()> {
    filter.text.as_ref().map_or(Ok(()), |_| call.caller.demand(Right::Read))
}

pub async fn list(call: Call, area: Area, query: EntryQuery, filter: Filter) -> Result<Json<EntryPage>> {
    check_rights(&call, &filter)?;
    let limit = query.limit.unwrap_or(100);
    if !(1..=limits::DESK_PAGE).contains(&limit) {
        return Err(Error::invalid(format!("`limit` is from 1 to {}", limits::DESK_PAGE)));
    }
    let after = query.after.map(|after| after.parse()).transpose().map_err(Error::invalid)?;
    call.read(move |admin| {
        let (messages, next) = at_desk(admin, |desk| desk.list(area, filter, after, limit))?;
        Ok(EntryPage { messages, next: next.map(|next| next.to_string()) })
    })
    .await
}

pub async fn show(call: Call, area: Area, id: &str) -> Result<Json<Opened>> {
    let (id, with_text) = (message_id(id)?, call.caller.may(Right::Read));
    call.read(move |admin| at_desk(admin, |desk| desk.open(area, id, with_text))).await
}

/// Takes an action on a selection.
pub async fn act(
    call: Call,
    (name, area): (&'static str, Area),
    request: impl Serialize + Send + 'static,
    selection: Selection,
    action: impl FnOnce(&Desk<'_>) -> anyhow::Result<Action> + Send + 'static,
) -> Result<Json<Tally>> {
    perform(call, name, request, selection, move |desk, filter, tally| {
        desk.act(area, filter, &action(desk)?, tally)
    })
    .await
}

/// Does `work` for a selection. The audit log gets its `name` and the whole `request`, unless it is a dry run.
pub async fn perform(
    call: Call,
    name: &'static str,
    request: impl Serialize + Send + 'static,
    Selection { filter, all, dry_run }: Selection,
    work: impl FnOnce(&Desk<'_>, Filter, &mut Tally) -> anyhow::Result<()> + Send + 'static,
) -> Result<Json<Tally>> {
    check_rights(&call, &filter)?;
    if filter.is_empty() && !all && !dry_run {
        return Err(Error::invalid("with no filter this is for every message; if that is meant, set `all`"));
    }
    let work = move |admin: &Admin| {
        at_desk(admin, |desk| {
            let mut tally = Tally::new(dry_run);
            match work(desk, filter, &mut tally) {
                Ok(()) => Ok(tally),
                Err(error) if dry_run || tally.changed == 0 => Err(error),
                Err(error) => Err(error.context(format!("stopped with {} changed", tally.changed))),
            }
        })
    };
    if dry_run { call.read(work).await } else { call.on_leader()?.act(name, request, work).await }
}
