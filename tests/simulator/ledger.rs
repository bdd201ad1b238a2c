//! What the peers have sent and received, and the checks of each promise against it.

use std::collections::{BTreeMap, BTreeSet};

use matip_common::time::{Time, Timestamp};
use matip_config::{Link, WhenFull};
use matip_engine::queue_admin::QueueAction;
use matip_record as record;
use matip_record::{LinkId, MessageId, NO_LINK, Outcome, OutcomeKind, Reason, Record};

use crate::diary::Happening::*;
use crate::diary::{self, Check, count, fail, now};
use crate::disk::VirtualDisk;
use crate::message::{self, GROUP, PRIORITIES, Tag};
use crate::scenario::Terms;

pub struct Entry {
    pub bytes: Vec<u8>,
    source: usize,
    origin: usize,
    priority: usize,
    /// By link. A number past the last link stands for addressees that have no route.
    shares: BTreeMap<usize, Share>,
    pub sends: u32,
    first_sent: Time,
    accepted: bool,
}

#[derive(Default)]
struct Share {
    addressees: BTreeSet<String>,
    copies: u32,
    unmarked_copies: u32,
    /// Whether the peer has taken responsibility for it.
    taken: bool,
    /// Whether it has expired, or an operator has discarded it.
    dropped: bool,
    /// Whether an operator has had a hand in it, and the other links that it was sent to.
    handled: bool,
    moved_to: BTreeSet<usize>,
}

/// A message as it reaches a peer.
pub struct Arrival<'a> {
    pub link: usize,
    pub bytes: &'a [u8],
    /// BATAP's `P`.
    pub flagged: bool,
    /// The switch cannot have chosen this message for sending before then.
    pub chosen_after: Time,
}

pub struct Ledger {
    links: Vec<Link>,
    disk: VirtualDisk,
    pub entries: Vec<Entry>,
    /// What the switch calls each message, when it got it, and whether that has committed.
    ids: BTreeMap<MessageId, (Tag, Timestamp, bool)>,
    /// By link and priority: what is acknowledged to its sender and has not arrived, with the time of that.
    awaited: Vec<[BTreeMap<Tag, Time>; 4]>,
    /// The latest first copy to arrive, by source, origin, destination and priority.
    latest: BTreeMap<[usize; 4], Tag>,
    /// By link: the latest of its messages to be accepted.
    last_accepted: Vec<Tag>,
    /// By link: when the switch last had cause to doubt what it had sent.
    doubted: Vec<Time>,
    /// The links that have been out of the configuration.
    pub removed: BTreeSet<usize>,
    /// From this message on, nothing goes wrong but a clean stop.
    pub flawless_from: Tag,
}

impl Ledger {
    pub fn new(links: Vec<Link>, disk: VirtualDisk) -> Ledger {
        Ledger {
            awaited: vec![Default::default(); links.len()],
            doubted: vec![Time(0); links.len()],
            last_accepted: vec![0; links.len()],
            links,
            disk,
            entries: Vec::new(),
            ids: BTreeMap::new(),
            latest: BTreeMap::new(),
            removed: BTreeSet::new(),
            flawless_from: Tag::MAX,
        }
    }

    pub fn compose(
        &mut self,
        source: usize,
        origin: usize,
        priority: usize,
        to: &[String],
        length: usize,
    ) -> Tag {
        let (tag, mut shares) = (self.entries.len(), BTreeMap::<usize, Share>::new());
        let expand =
            |to: &String| if to == GROUP { message::group_members().into() } else { vec![to.clone()] };
        for addressee in to.iter().flat_map(expand) {
            shares.entry(message::link_of(&addressee)).or_default().addressees.insert(addressee);
        }
        let from = message::address(["ORA", "ORB", "ORC"][origin], source);
        let bytes = message::envelope(priority, to, &from, &message::text(tag, length));
        let first_sent = Time::NEVER;
        self.entries.push(Entry {
            bytes,
            source,
            origin,
            priority,
            shares,
            sends: 0,
            first_sent,
            accepted: false,
        });
        tag
    }

    pub fn sent(&mut self, tag: Tag) {
        let entry = &mut self.entries[tag];
        entry.sends += 1;
        entry.first_sent = entry.first_sent.min(now());
        check!(CleanStop, tag < self.flawless_from || entry.sends == 1, "message {tag} had to be repeated");
    }

    /// The switch wrote an acknowledgement at the time `written`.
    pub fn acknowledged(&mut self, tag: Tag, written: Time) {
        count(Acknowledged);
        let safe = self.disk.platter().safe_since(tag) <= written;
        check!(Durable, safe, "message {tag} was acknowledged while a power cut would have lost it");
        let entry = &mut self.entries[tag];
        entry.accepted = true;
        for (&link, _) in entry.shares.iter().filter(|(_, share)| share.copies == 0 && !share.handled) {
            let is_sure = |terms: &Link| {
                !terms.withdraws()
                    && !terms.when_full(WhenFull::Intercept)
                    && !loops(&self.links, entry.source, link)
            };
            if self.links.get(link).is_some_and(is_sure) && !self.removed.contains(&link) {
                self.awaited[link][entry.priority].entry(tag).or_insert(now());
            }
        }
    }

    /// A session of the link has ended, or the switch has crashed with the link's horizon ahead.
    pub fn doubt(&mut self, link: usize) {
        for (other, doubted) in self.doubted.iter_mut().enumerate() {
            if other == link || self.links[other].alternate == Some(link) {
                *doubted = now();
            }
        }
    }

    /// Returns which message it is, and the link whose share: the peer's own, or one that it is the alternate of.
    pub fn arrived(&mut self, arrival: &Arrival<'_>) -> (Tag, usize) {
        let (tag, link, marked) = self.check_text(arrival);
        trace!("peer {}: message {tag} for link {link} arrives, marked: {marked}", arrival.link);
        if link != arrival.link {
            let (source, moved_to) = (self.entries[tag].source, &self.entries[tag].shares[&link].moved_to);
            let mut wards = moved_to.iter().chain([&link]).filter_map(|&ward| self.links.get(ward));
            let moved = moved_to.contains(&arrival.link);
            let rightly = (moved || wards.any(|ward| ward.alternate == Some(arrival.link)))
                // The switch knows no alternate of a link that is out of its configuration.
                && (!loops(&self.links, source, arrival.link) || self.removed.contains(&source));
            check!(
                Text,
                rightly,
                "link {} got message {tag} from link {source} for link {link}",
                arrival.link
            );
            count(if moved { ArrivedMoved } else { Diverted });
            diary::add(DivertedMarked, (marked && !moved).into());
        }
        let entry = &mut self.entries[tag];
        let share = entry.shares.get_mut(&link).unwrap();
        share.copies += 1;
        share.unmarked_copies += u32::from(!marked);
        count(Arrived);
        diary::add(ArrivedMarked, marked.into());
        diary::add(ArrivedTwice, (share.copies == 2).into());
        check!(UnmarkedDuplicate, share.unmarked_copies <= 1, "link {link} got message {tag} unmarked twice");
        check!(CleanStop, tag < self.flawless_from || !marked, "link {link} got message {tag} marked");
        if share.copies == 1 {
            let doubted = |link: &usize| self.doubted.get(*link).is_some_and(|&then| then > entry.first_sent);
            let excused = entry.sends > 1 || doubted(&link) || share.moved_to.iter().any(doubted);
            check!(
                NeedlessMark,
                !marked || excused,
                "link {link} got message {tag} marked, though it never left before"
            );
            // What its sender has repeated may have been accepted only the second time.
            if (!marked || entry.sends == 1) && !share.handled {
                self.check_order(tag, link);
            }
            if link == arrival.link {
                self.check_priority(tag, arrival);
            }
        }
        (tag, link)
    }

    /// An operator's action has taken effect on the shares of some links, though it may never commit.
    pub fn handled(&mut self, tag: Tag, links: &[usize], action: &QueueAction) {
        let (happening, to) = match *action {
            QueueAction::Move(to) => (Moved, Some(to)),
            QueueAction::Reroute => (Rerouted, None),
            QueueAction::Intercept => (InterceptedByOperator, None),
            QueueAction::Discard => (Discarded, None),
            QueueAction::Retry => (Retried, None),
            QueueAction::Redirect { link, .. } => (Redirected, link),
        };
        count(happening);
        let entry = &mut self.entries[tag];
        for &link in links {
            let share = entry.shares.get_mut(&link).unwrap();
            share.handled = true;
            share.dropped |= matches!(action, QueueAction::Discard);
            share.moved_to.extend(to.map(|to| to.index()));
            self.awaited.get_mut(link).map(|awaited| awaited[entry.priority].remove(&tag));
        }
    }

    pub fn taken(&mut self, (tag, link): (Tag, usize)) {
        self.entries[tag].shares.get_mut(&link).unwrap().taken = true;
    }

    /// Returns which message it is, whose share, and whether it is marked.
    fn check_text(&self, &Arrival { link, bytes, flagged, .. }: &Arrival<'_>) -> (Tag, usize, bool) {
        let known = message::tags_in(bytes).next().filter(|&tag| tag < self.entries.len());
        let Some((tag, got)) = known.zip(message::read(bytes)) else {
            fail(Check::Text, format!("link {link} got what nobody sent: {}", bytes.escape_ascii()));
        };
        let entry = &self.entries[tag];
        let sent = message::read(&entry.bytes).unwrap();
        let after_pdm = got.text.strip_prefix(b"PDM\r\n").filter(|_| !self.links[link].batap);
        let mut words = got.first_line.split(' ');
        let owner = words.clone().nth(1).map_or(link, message::link_of);
        let intact = after_pdm.unwrap_or(got.text) == sent.text
            && got.head == sent.head
            && words.next() == Some(PRIORITIES[entry.priority])
            && entry
                .shares
                .get(&owner)
                .is_some_and(|share| words.collect::<BTreeSet<_>>().iter().eq(&share.addressees));
        check!(Text, intact, "link {link} got {} for {}", bytes.escape_ascii(), entry.bytes.escape_ascii());
        diary::add(ArrivedWithPdm, after_pdm.is_some().into());
        diary::add(FannedOut, (entry.shares.len() > 1).into());
        diary::add(GroupExpanded, sent.first_line.contains(GROUP).into());
        (tag, owner, flagged || after_pdm.is_some())
    }

    fn check_order(&mut self, tag: Tag, link: usize) {
        let &Entry { source, origin, priority, .. } = &self.entries[tag];
        let parallel = self.links[link].sessions > 1;
        // A withdrawn message may still be on its way on one session, while the next arrives on another.
        let astray = parallel && self.links[link].withdraws();
        if self.links[source].sessions > 1 || self.links[link].alternate.is_some() || astray {
            return;
        }
        if let Some(before) =
            self.latest.insert([source, if parallel { origin } else { 0 }, link, priority], tag)
        {
            count(OrderChecked);
            check!(
                Order,
                before < tag,
                "link {link} got message {tag} from link {source} after message {before}"
            );
        }
    }

    fn check_priority(&mut self, tag: Tag, &Arrival { link, chosen_after, .. }: &Arrival<'_>) {
        let (priority, awaited) = (self.entries[tag].priority, &mut self.awaited[link]);
        awaited[priority].remove(&tag);
        if self.links[link].sessions == 1 {
            let waiting = |queues: &[BTreeMap<Tag, Time>]| {
                queues.iter().flatten().find(|(_, since)| **since < chosen_after).map(|(tag, _)| *tag)
            };
            if let Some(higher) = waiting(&awaited[..priority]) {
                fail(
                    Check::Priority,
                    format!("link {link} got message {tag} while the higher {higher} waited"),
                );
            }
            diary::add(PriorityChecked, waiting(&awaited[priority + 1..]).is_some().into());
        }
    }
}

/// Whether the loop rule forbids a message from `source` to leave on the link `to`.
fn loops(links: &[Link], source: usize, to: usize) -> bool {
    !links[source].hairpin && (to == source || links[source].alternate == Some(to))
}

/// What the switch tells its log, and what the journal holds.
impl Ledger {
    pub fn appended(&mut self, records: &[u8]) {
        for record in record::split(records).filter_map(Record::parse) {
            match record {
                Record::Message(stored) if stored.operator_action().is_some() => {
                    trace!("log: {} again", stored.id())
                }
                Record::Message(stored) => {
                    let (id, tag) = (stored.id(), message::tags_in(stored.bytes).next().unwrap());
                    trace!("log: message {tag} is {id}");
                    let before = self.ids.insert(id, (tag, stored.received(), false));
                    check!(
                        Counters,
                        before.is_none_or(|(.., committed)| !committed),
                        "{id} is given out twice"
                    );
                }
                Record::Outcomes(outcomes) => outcomes.for_each(|outcome| self.check_outcome(outcome)),
                Record::SendWatermark(queue, horizon) => trace!("log: horizon {horizon} for {queue:?}"),
                Record::Link(..) | Record::AdminState(..) | Record::Replication(_) => {}
            }
        }
    }

    fn check_outcome(&mut self, Outcome { id, queue, kind: fate, position, .. }: Outcome) {
        let ((tag, received, _), link) = (self.ids[&id], queue.link.index());
        trace!("log: message {tag}, at {position} of {queue:?}, is {fate:?}");
        let shares = self.entries[tag].shares.iter_mut();
        let mut shares = shares.filter(|(own, share)| **own == link || share.moved_to.contains(&link));
        match fate {
            OutcomeKind::Delivered { .. } => {
                check!(
                    Vanished,
                    shares.any(|(_, share)| share.taken),
                    "link {link} never took the delivered message {tag}"
                )
            }
            OutcomeKind::Expired => {
                let due =
                    self.links[link].expire_after.is_some_and(|age| diary::wall().since(received) >= age);
                check!(Vanished, due, "message {tag} for link {link} expired before its time");
                count(Expired);
                shares.for_each(|(_, share)| share.dropped = true);
            }
            OutcomeKind::Intercepted(_) | OutcomeKind::Discarded | OutcomeKind::Replaced(_) => {}
        }
    }

    /// A worker reads a committed batch. Until its link's home has, a message competes with no other: a home that
    /// lags hands an idle session what it reads first.
    pub fn heard_of(&mut self, records: &[u8], is_home: &dyn Fn(LinkId) -> bool) {
        for stored in record::split(records).filter_map(record::MessageRecord::parse) {
            let tag = self.ids[&stored.id()].0;
            for link in
                stored.deliveries().map(|share| share.link()).filter(|&link| link != NO_LINK && is_home(link))
            {
                self.awaited[link.index()][self.entries[tag].priority]
                    .entry(tag)
                    .and_modify(|since| *since = now());
            }
        }
    }

    /// Returns how many messages that was.
    pub fn committed(&mut self, records: &[u8]) -> u64 {
        let accept = |stored: record::MessageRecord<'_>| {
            let (tag, _, committed) = self.ids.get_mut(&stored.id()).unwrap();
            let (entry, tag) = (&mut self.entries[*tag], *tag);
            *committed = true;
            if !std::mem::replace(&mut entry.accepted, true) && self.links[entry.source].sessions == 1 {
                let before = std::mem::replace(&mut self.last_accepted[entry.source], tag);
                check!(Order, before <= tag, "message {tag} was accepted after message {before}");
            }
        };
        let messages = record::split(records).filter_map(record::MessageRecord::parse);
        messages.filter(|stored| stored.operator_action().is_none()).map(accept).count() as u64
    }

    /// Accounts for every addressee of every accepted message. The journal `holds` shares, each queued or
    /// intercepted for a reason.
    pub fn audit(&self, holds: &[(Tag, usize, Option<Reason>)]) {
        for &(tag, link, reason) in
            holds.iter().filter(|(tag, link, _)| !self.entries[*tag].shares[link].handled)
        {
            let (Some(reason), terms) = (reason, self.links.get(link)) else { continue };
            let (happening, rightly) = match (reason, terms) {
                (Reason::NoRoute, _) => (InterceptedNoRoute, terms.is_none() || self.removed.contains(&link)),
                (Reason::Loop, Some(terms)) => {
                    let back = |to| loops(&self.links, self.entries[tag].source, to);
                    (InterceptedLoop, back(link) || terms.alternate.is_some_and(back))
                }
                (Reason::QueueFull, Some(terms)) => {
                    (InterceptedQueueFull, terms.when_full(WhenFull::Intercept))
                }
                (_, terms) => {
                    let alternate = terms.and_then(|terms| terms.alternate).map(|link| &self.links[link]);
                    let limited =
                        terms.into_iter().chain(alternate).any(|terms| terms.max_attempts.is_some());
                    (InterceptedAttempts, limited && reason == Reason::TooManyAttempts)
                }
            };
            check!(Vanished, rightly, "message {tag} for link {link} is intercepted without cause: {reason}");
            count(happening);
        }
        let held: BTreeSet<_> = holds.iter().map(|&(tag, link, _)| (tag, link)).collect();
        for (tag, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.accepted) {
            for (&link, share) in &entry.shares {
                let found = share.taken || share.dropped || held.contains(&(tag, link));
                check!(Vanished, found, "the accepted message {tag} for link {link} is nowhere");
            }
        }
    }

    /// The first of the messages `from` this one on that has not been accepted.
    pub fn first_missing(&self, from: Tag) -> Option<Tag> {
        (from..self.entries.len()).find(|&tag| !self.entries[tag].accepted)
    }
}
