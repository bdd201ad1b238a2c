//! What the routes of the queues and of the intercept have in common.

use std::sync::Arc;

use matip_common::limits;
use matip_engine::queue_admin::{ApplyError, QueueAction};
use matip_journal::filter::{Filter, TextValue, many};
use matip_journal::queue_scan::{Area, DeliveryId, DeliverySet};
use matip_record::MessageId;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::actions::Preview;
use crate::admin::{Admin, Call, Error, Json, Result, Right};
use crate::runtime::queue_admin::{
    ActionResult, ActionScope, ListedEntry, OpenedMessage, QueueAdmin, QueueAdminError, Stopped,
};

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
    pub messages: Vec<ListedEntry>,
    /// Leads to more, if there are any.
    pub next: Option<String>,
}

/// What an action is for. A share has to fit all that is given.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Selection {
    #[serde(default)]
    pub filter: Filter,
    /// Only these entries of a list, each by its `share`.
    #[serde(default, with = "many", skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub shares: Vec<DeliveryId>,
    /// Only what the dry run counted that answered with this. Its filter applies, with the times that it had then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// An action that nothing narrows down is refused without this.
    #[serde(default)]
    pub all: bool,
    /// Only count, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ActionQuery {
    /// A name of the client's choice, by which it can stop the action.
    pub handle: Option<String>,
}

/// The request for an action that takes nothing but a selection.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Selected {
    #[serde(flatten)]
    pub selection: Selection,
}

/// A request that has a selection among its fields.
pub trait Selecting: Serialize + Send + 'static {
    fn selection(&mut self) -> &mut Selection;
}

macro_rules! selecting {
    ($request:ty) => {
        impl $crate::admin::api::queue_admin::Selecting for $request {
            fn selection(&mut self) -> &mut Selection {
                &mut self.selection
            }
        }
    };
}
pub(super) use selecting;

selecting!(Selected);

impl Selection {
    /// What it means for the action of this name. A preview's filter takes the place of its own.
    fn resolve(&mut self, admin: &Admin, action: &str) -> Result<ActionScope> {
        let mut only =
            (!self.shares.is_empty()).then(|| Arc::new(DeliverySet::from_iter(self.shares.clone())));
        if let Some(name) = &self.preview {
            let Preview { action: counted_for, filter, shares } = admin.previews.find(name)?;
            if counted_for != action {
                return Err(Error::invalid(format!(
                    "that preview is of `{counted_for}`, and not of `{action}`"
                )));
            }
            // An age is another time by now.
            let timeless = |filter: &Filter| Filter { since: None, until: None, ..filter.clone() };
            if !self.filter.is_empty() && timeless(&self.filter) != timeless(&filter) {
                return Err(Error::invalid("that preview was made with another filter; repeat the dry run"));
            }
            let both =
                |_| Arc::new(self.shares.iter().copied().filter(|&share| shares.contains(share)).collect());
            only = Some(only.map_or_else(|| shares.clone(), both));
            self.filter = filter;
        }
        if self.filter.is_empty() && only.is_none() && !self.all && !self.dry_run {
            return Err(Error::invalid(
                "with no filter this is for every message; if that is meant, set `all`",
            ));
        }
        Ok(ActionScope { filter: self.filter.clone(), only, copies: false })
    }
}

/// Does `work` at the desk, and gives its errors their status.
pub fn at_desk<T>(admin: &Admin, work: impl FnOnce(&QueueAdmin<'_>) -> anyhow::Result<T>) -> Result<T> {
    let desk = QueueAdmin::new(&admin.control).map_err(Error::conflict)?;
    work(&desk).map_err(|error| match error.downcast_ref() {
        Some(QueueAdminError::Invalid(_)) => Error::invalid(error),
        Some(QueueAdminError::NotFound(_)) => Error::not_found(error),
        None if error.is::<ApplyError>() => Error::unavailable(error),
        None => error.into(),
    })
}

pub fn message_id(text: &str) -> Result<MessageId> {
    MessageId::read(text).map_err(Error::invalid)
}

/// A search by text gives the text away, a letter at a time. So does one for a first word that no list shows as a type.
pub fn check_rights(call: &Call, filter: &Filter) -> Result<()> {
    let is_text = filter.text.is_some() || filter.message_type.as_ref().is_some_and(|word| word.len() > 3);
    if is_text { call.caller.demand(Right::Read) } else { Ok(()) }
}

pub async fn list(call: Call, area: Area, query: EntryQuery, filter: Filter) -> Result<Json<EntryPage>> {
    check_rights(&call, &filter)?;
    let limit = query.limit.unwrap_or(100);
    if !(1..=limits::QUEUE_PAGE).contains(&limit) {
        return Err(Error::invalid(format!("`limit` is from 1 to {}", limits::QUEUE_PAGE)));
    }
    let after = query.after.as_deref().map(DeliveryId::read).transpose();
    let after = after.map_err(|_| Error::invalid("`after` has to be the `next` of an earlier page"))?;
    call.read(move |admin| {
        let (messages, next) = at_desk(admin, |desk| desk.list(area, filter, after, limit))?;
        Ok(EntryPage { messages, next: next.map(|next| next.to_string()) })
    })
    .await
}

pub async fn show(call: Call, area: Area, id: &str) -> Result<Json<OpenedMessage>> {
    let (id, with_text) = (message_id(id)?, call.caller.may(Right::Read));
    call.read(move |admin| at_desk(admin, |desk| desk.open(area, id, with_text))).await
}

/// Takes an action that has no parameters.
pub async fn act(
    call: Call,
    query: ActionQuery,
    (name, area): (&'static str, Area),
    request: Selected,
    action: QueueAction,
) -> Result<Json<ActionResult>> {
    perform(call, query, name, request, move |desk, scope, tally| {
        desk.run_action(area, scope, &action, tally)
    })
    .await
}

/// Does `work` for a selection, until it is done or stopped. The audit log gets its `name` and the `request`, unless it
/// is a dry run.
pub async fn perform(
    call: Call,
    query: ActionQuery,
    name: &'static str,
    mut request: impl Selecting,
    work: impl FnOnce(&QueueAdmin<'_>, ActionScope, &mut ActionResult) -> anyhow::Result<()> + Send + 'static,
) -> Result<Json<ActionResult>> {
    let selection = request.selection();
    // Before the preview's filter is compared with it, which would give that one's text away.
    check_rights(&call, &selection.filter)?;
    let (scope, dry_run) = (selection.resolve(&call.admin, name)?, selection.dry_run);
    check_rights(&call, &scope.filter)?;
    let stoppable = call.admin.running.enter(query.handle)?;
    let work = move |admin: &Admin| {
        let (mut tally, filter) = (ActionResult::new(dry_run), scope.filter.clone());
        at_desk(admin, |desk| match work(&desk.until(stoppable.stop()), scope, &mut tally) {
            Ok(()) => Ok(false),
            Err(error) if error.is::<Stopped>() => Ok(true),
            Err(error) if dry_run || tally.changed == 0 => Err(error),
            Err(error) => Err(error.context(format!("stopped with {} changed", tally.changed))),
        })
        .map(|stopped| {
            let shares = Arc::new(std::mem::take(&mut tally.counted));
            let preview =
                (dry_run && !stopped).then(|| admin.previews.keep(Preview { action: name, filter, shares }));
            ActionResult { stopped, preview, ..tally }
        })
    };
    if dry_run { call.read(work).await } else { call.on_leader()?.act(name, request, work).await }
}
