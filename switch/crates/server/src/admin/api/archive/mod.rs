//! Where messages went.

pub mod export;
pub mod resend;

use std::ops::ControlFlow;
use std::time::Instant;

use matip_common::limits;
use matip_journal::archive::history::History;
use matip_journal::archive::search::{Cursor, Direction, SearchSink};
use matip_journal::archive::{ArchiveView, Coverage};
use matip_journal::filter::{Filter, Matcher, Summary};
use matip_record::MessageRecord;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::export::{__path_download, download};
use self::resend::{__path_resend, resend};
use super::queue_admin::{check_rights, message_id};
use crate::admin::route::routes;
use crate::admin::{Admin, Call, Error, Json, Path, Queries, Result, Right};

routes! { Watch => search, Watch => download, Watch => show, Operate => resend }

/// The archive as it stands, and the links' names by number.
pub(super) fn open(admin: &Admin) -> Result<(ArchiveView, Vec<String>)> {
    let view = admin.control.journal().map_err(Error::conflict)?.archive()?;
    Ok((view, admin.control.topology().links().map(|(_, link)| link.name.to_string()).collect()))
}

fn reach(admin: &Admin) -> Result<Coverage> {
    Ok(admin.control.journal().map_err(Error::conflict)?.coverage()?)
}

fn bind(filter: Filter, names: &[String]) -> Result<Matcher> {
    filter.bind(names).map_err(Error::invalid)
}

/// A message that goes only one way has its link or its reason.
fn summary(message: &MessageRecord<'_>, names: &[String]) -> Summary {
    match message.deliveries().filter(|share| !share.is_copy()).collect::<Vec<_>>()[..] {
        [only] => Summary::of_delivery(message, only, only.reason(), names),
        _ => Summary::of_message(message, names),
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SearchQuery {
    /// How many messages at most; 100 unless given.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ArchivePage {
    pub messages: Vec<Summary>,
    /// Leads further back. A search that takes long stops early, so even an empty page may have it.
    pub next: Option<String>,
    /// Segments with unreadable stretches, whose messages may be missing.
    pub damaged: Vec<String>,
    /// The archive has every message that was accepted since.
    #[serde(default)]
    #[schema(value_type = String, format = DateTime)]
    pub oldest: jiff::Timestamp,
    /// Whether the search reaches further back than that, to messages that have left the archive.
    #[serde(default)]
    pub incomplete: bool,
}

struct Filling<'a> {
    messages: Vec<Summary>,
    limit: usize,
    names: &'a [String],
    start: Instant,
}

impl SearchSink for Filling<'_> {
    fn take(&mut self, message: &MessageRecord<'_>) -> ControlFlow<()> {
        if self.messages.len() == self.limit {
            return ControlFlow::Break(());
        }
        self.messages.push(summary(message, self.names));
        ControlFlow::Continue(())
    }

    fn has_time_left(&self) -> bool {
        self.start.elapsed() < limits::SEARCH_TIME
    }
}

/// Messages in the archive, newest first
#[utoipa::path(get, path = "/archive", params(SearchQuery, Filter),
    responses((status = 200, description = "A page of them", body = ArchivePage)))]
async fn search(
    call: Call,
    Queries(paging, filter): Queries<SearchQuery, Filter>,
) -> Result<Json<ArchivePage>> {
    check_rights(&call, &filter)?;
    let limit = paging.limit.unwrap_or(100);
    if !(1..=limits::SEARCH_PAGE).contains(&limit) {
        return Err(Error::invalid(format!("`limit` is from 1 to {}", limits::SEARCH_PAGE)));
    }
    let after = paging.after.map(|after| after.trim().parse::<Cursor>()).transpose();
    let after = after.map_err(|error| Error::invalid(format!("cannot use `after`: {error}")))?;
    call.read(move |admin| {
        let start = Instant::now();
        let (view, names) = open(admin)?;
        let mut page = Filling { messages: Vec::new(), limit, names: &names, start };
        let matcher = bind(filter, &names)?;
        let next = view.search(&matcher, Direction::NewestFirst, after, &mut page)?;
        let reach = reach(admin)?;
        // With no `since`, a search reaches only as far back as its pages are read.
        let reaches_its_end = next.is_none() || matcher.filter.since.is_some();
        Ok(ArchivePage {
            messages: page.messages,
            next: next.map(|next| next.to_string()),
            damaged: view.damaged(),
            oldest: reach.oldest.into(),
            incomplete: reaches_its_end && reach.may_have_lost(&matcher),
        })
    })
    .await
}

/// One message, with the history of each addressee. The text takes the right to read
#[utoipa::path(get, path = "/archive/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The message", body = History)))]
async fn show(call: Call, Path(id): Path<String>) -> Result<Json<History>> {
    let (id, may_read) = (message_id(&id)?, call.caller.may(Right::Read));
    call.read(move |admin| {
        let (view, names) = open(admin)?;
        let history = view.history(id, &names)?.ok_or_else(|| match &view.damaged()[..] {
            [] => Error::not_found(format!("the archive has no message {id}; retention may have removed it")),
            files => Error::not_found(format!(
                "the archive has no message {id}, but is damaged in {}",
                files.join(", ")
            )),
        })?;
        Ok(History { text: history.text.filter(|_| may_read), ..history })
    })
    .await
}
