//! Shows what is queued or intercepted.

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, bail};
use matip_common::{limits, text};
use matip_engine::queue_admin;
use matip_engine::queue_admin::owner_of;
use matip_journal::filter::{Filter, Summary};
use matip_journal::queue_scan::{Area, DeliveryId};
use matip_record::{MessageId, SelectedEntry};
use serde::{Deserialize, Serialize};

use super::{Order, QueueAdmin, QueueAdminError};

/// One share in a queue or in the intercept.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ListedEntry {
    #[serde(flatten)]
    pub summary: Summary,
    /// Names this entry among the `shares` of an action.
    #[serde(default)]
    pub share: String,
    /// Whether a session has it, so that no action can reach it now.
    pub in_flight: bool,
}

/// One message with its text. Its own fields are those of its first entry.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct OpenedMessage {
    #[serde(flatten)]
    pub summary: Summary,
    pub entries: Vec<ListedEntry>,
    /// The whole message, envelope and control characters included. Null without the right to read.
    pub text: Option<String>,
    /// The same as one would type it, which is what an edit best starts from.
    pub typed: Option<String>,
}

impl QueueAdmin<'_> {
    /// A page of at most `limit` entries, and where the next one starts.
    pub fn list(
        &self,
        area: Area,
        filter: Filter,
        after: Option<DeliveryId>,
        limit: usize,
    ) -> Result<(Vec<ListedEntry>, Option<DeliveryId>)> {
        let (mut entries, mut last, mut more) = (Vec::new(), None, false);
        self.walk(area, filter.into(), Order::ByLink { after }, |picks| {
            let (page, rest) = picks.split_at(picks.len().min(limit - entries.len()));
            entries.extend(self.describe(page)?);
            last = page.last().map(|pick| pick.entry.into()).or(last);
            more = !rest.is_empty();
            Ok(if more { Break(()) } else { Continue(()) })
        })?;
        Ok((entries, last.filter(|_| more)))
    }

    pub fn open(&self, area: Area, id: MessageId, with_text: bool) -> Result<OpenedMessage> {
        let (mut entries, mut bytes) = (Vec::new(), None);
        self.walk(area, Filter { id: vec![id], ..Filter::default() }.into(), Order::ByRecord, |picks| {
            bytes = bytes.take().or_else(|| picks.first().map(|pick| pick.message.bytes.to_vec()));
            entries.extend(picks.iter().map(|pick| DeliveryId::from(pick.entry)).zip(self.describe(&picks)?));
            Ok(Continue(()))
        })?;
        entries.sort_unstable_by_key(|(share, _)| *share);
        let entries: Vec<ListedEntry> = entries.into_iter().map(|(_, entry)| entry).collect();
        let Some(first) = entries.first() else { bail!(missing(area, id)) };
        let bytes = bytes.as_deref().filter(|_| with_text);
        let (text, typed) = (bytes.map(text::unicode), bytes.map(queue_admin::editable_text));
        Ok(OpenedMessage { summary: first.summary.clone(), entries, text, typed })
    }

    fn describe(&self, picks: &[SelectedEntry<'_>]) -> Result<Vec<ListedEntry>> {
        let names = if picks.is_empty() { Vec::new() } else { self.names() };
        let entry = |(pick, standing): (&SelectedEntry<'_>, Option<bool>)| {
            let mut summary = Summary::of_delivery(&pick.message, pick.delivery, pick.entry.reason, &names);
            summary.possible_duplicate |= standing == Some(true);
            ListedEntry {
                summary,
                share: DeliveryId::from(pick.entry).to_string(),
                in_flight: standing.is_none(),
            }
        };
        Ok(picks.iter().zip(self.standings(picks)?).map(entry).collect())
    }

    /// For each share, whether it would leave marked. `None` if it is on its way, or gone.
    pub(super) fn standings(&self, picks: &[SelectedEntry<'_>]) -> Result<Vec<Option<bool>>> {
        let (topology, mut standings) = (self.control.topology(), vec![None; picks.len()]);
        for worker in self.control.workers() {
            let all = picks.iter().map(|pick| (pick.entry, pick.delivery.is_copy())).enumerate();
            let own: Vec<_> =
                all.filter(|(_, (holding, _))| owner_of(holding, &topology) == worker).collect();
            for some in own.chunks(limits::ACTION_DELIVERIES).map(<[_]>::to_vec) {
                let found = self.control.ask(worker, move |engine, _| {
                    Vec::from_iter(
                        some.iter()
                            .map(|&(place, (holding, copy))| (place, engine.would_be_marked(&holding, copy))),
                    )
                })?;
                found.into_iter().for_each(|(place, standing)| standings[place] = standing);
            }
        }
        Ok(standings)
    }
}

pub(super) fn missing(area: Area, id: MessageId) -> QueueAdminError {
    let place = if area == Area::Queues { "in no queue" } else { "not in the intercept" };
    QueueAdminError::NotFound(format!("{id} is {place}; `matip archive show {id}` says where it is"))
}
