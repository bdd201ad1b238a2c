//! What is undelivered and where, as a fold of the log's records. Running and recovering use the same fold.

use std::num::NonZeroU16;

use foldhash::HashMap;
use matip_record as record;
use matip_record::log::StoredQueue;
use matip_record::{
    AdminState, LinkId, MessageId, MessageRecord, NO_LINK, Outcome, OutcomeKind, QueueId, QueuePositions,
    Record,
};
use matip_wire::Priority;

use super::format::Salt;
use super::index::{Index, Place, Slot};
use super::replica::log_metadata::RaftLogMetadata;

/// No link has a number this high. A record that says so was not written by a switch.
const MOST_LINKS: u32 = 1 << 24;

#[derive(Default)]
pub struct QueueIndex {
    /// The first is for shares that have no link; the rest go by link number.
    accounts: Vec<Account>,
    pub next_id: MessageId,
    /// For each segment that has undelivered shares, their weight.
    live: HashMap<u32, u64>,
    pub live_bytes: u64,
    pub live_deliveries: u64,
    /// Those of them that are in the intercept.
    pub intercepted: u64,
    /// No later segment holds a message that is delivered or otherwise finished with.
    newest_finished: u32,
    /// Empty, except in a cluster.
    pub log_metadata: RaftLogMetadata,
}

#[derive(Default)]
struct Account {
    name: String,
    orders: AdminState,
    queues: [Queue; 4],
}

#[derive(Default)]
struct Queue {
    marks: QueuePositions,
    index: Index,
}

fn account_of(link: LinkId) -> usize {
    link.0.wrapping_add(1) as usize
}

fn link_of(account: usize) -> LinkId {
    LinkId((account as u32).wrapping_sub(1))
}

impl QueueIndex {
    #[inline]
    fn account(&mut self, link: LinkId) -> Option<&mut Account> {
        if account_of(link) >= self.accounts.len() {
            if link.0 >= MOST_LINKS && link != NO_LINK {
                return None;
            }
            self.accounts.resize_with(account_of(link) + 1, Account::default);
        }
        self.accounts.get_mut(account_of(link))
    }

    #[inline]
    fn queue(&mut self, id: QueueId) -> Option<&mut Queue> {
        Some(&mut self.account(id.link)?.queues[id.priority.index()])
    }

    /// Gives each share of a new record its position, and signs the record. It is to be applied next.
    #[inline]
    pub fn stamp(&mut self, record: &mut [u8], salt: Salt) {
        if let Some(priority) = MessageRecord::parse(record)
            .filter(|message| !message.is_carried_forward())
            .map(|message| message.priority)
        {
            for mut share in record::deliveries_mut(record).filter(|share| !share.get().is_settled()) {
                if let Some(queue) = self.queue(QueueId { link: share.get().link(), priority }) {
                    share.set_position(queue.marks.tail);
                    queue.marks.tail += 1;
                }
            }
        }
        salt.sign(record);
    }

    /// Folds in the record at `offset` of `segment`. `None` if it makes no sense.
    #[inline]
    pub fn apply(&mut self, record: &[u8], segment: u32, offset: u64) -> Option<()> {
        match Record::parse(record)? {
            Record::Message(message) => {
                self.next_id = self.next_id.max(MessageId(message.id().0.checked_add(1)?));
                let place = Place { segment, offset: offset.try_into().ok()?, length: record.len() as u32 };
                let open = || message.deliveries().filter(|share| !share.is_settled());
                let sharers = NonZeroU16::new(open().count().try_into().unwrap_or(u16::MAX));
                if sharers.is_none() {
                    self.note_finished_in(segment);
                }
                for share in open() {
                    let id = QueueId { link: share.link(), priority: message.priority };
                    self.insert(
                        id,
                        share.position(),
                        Slot {
                            location: place,
                            sharers: sharers?,
                            reason: share.reason(),
                            marked: share.possible_duplicate(),
                        },
                    )?;
                }
            }
            Record::Outcomes(mut outcomes) => outcomes.try_for_each(|outcome| self.settle(outcome))?,
            Record::SendWatermark(id, horizon) => self.queue(id)?.marks.send_watermark = horizon,
            Record::AdminState(link, orders) => {
                for named in orders.diverted_to().into_iter().chain([link]) {
                    self.account(named).filter(|_| named != NO_LINK)?;
                }
                self.account(link).filter(|_| orders.diverted_to() != Some(link))?.orders = orders;
            }
            Record::Replication(body) if RaftLogMetadata::is_reset(body) => {
                *self =
                    QueueIndex { next_id: self.next_id, newest_finished: segment, ..QueueIndex::default() };
            }
            Record::Replication(body) => self.log_metadata.apply(body)?,
            Record::Link(link, name, marks) => {
                let account = self.account(link)?;
                name.clone_into(&mut account.name);
                // A repair may have saved an old record in a later place, and no position is given out twice.
                for (queue, marks) in account.queues.iter_mut().zip(marks) {
                    queue.marks = QueuePositions { tail: marks.tail.max(queue.marks.tail), ..marks };
                }
            }
        }
        Some(())
    }

    /// Enters a share, or moves it to where it was carried.
    #[inline]
    pub fn insert(&mut self, id: QueueId, position: u64, slot: Slot) -> Option<()> {
        let queue = self.queue(id).filter(|_| position < 1 << 62)?;
        queue.marks.tail = queue.marks.tail.max(position + 1);
        let old = queue.index.insert(position, slot);
        *self.live.entry(slot.location.segment).or_default() += slot.weight();
        self.live_bytes += slot.weight();
        self.live_deliveries += 1;
        self.intercepted += u64::from(slot.reason.is_some());
        if let Some(old) = old {
            self.release(old);
        }
        Some(())
    }

    /// An outcome may name a share that is not here: retention may have removed its record since.
    #[inline]
    fn settle(
        &mut self,
        Outcome { queue, position, kind: fate, possible_duplicate: marked, .. }: Outcome,
    ) -> Option<()> {
        let queue = self.queue(queue)?;
        if let OutcomeKind::Intercepted(reason) = fate {
            if let Some(slot) = queue.index.get(position) {
                queue.index.insert(position, Slot { reason: Some(reason), marked, ..slot });
                self.intercepted += u64::from(slot.reason.is_none());
            }
        } else if let Some(slot) = queue.index.remove(position, queue.marks.tail) {
            self.note_finished_in(slot.location.segment);
            self.release(slot);
        }
        Some(())
    }

    #[inline]
    fn release(&mut self, slot: Slot) {
        self.live_bytes -= slot.weight();
        self.live_deliveries -= 1;
        self.intercepted -= u64::from(slot.reason.is_some());
        let weight = self.live.get_mut(&slot.location.segment).expect("every slot is counted in its segment");
        *weight -= slot.weight();
        if *weight == 0 {
            self.live.remove(&slot.location.segment);
        }
    }

    /// Makes a message's record, read back from the log, a copy to carry forward: its shares may have been delivered
    /// since it was written. Returns whether any is left.
    pub fn bring_up_to_date(&self, record: &mut [u8]) -> bool {
        let priority = MessageRecord::parse(record).expect("only messages are carried").priority;
        let mut needed = false;
        for mut share in record::deliveries_mut(record).filter(|share| !share.get().is_settled()) {
            let index = self.index(QueueId { link: share.get().link(), priority });
            match index.and_then(|index| index.get(share.get().position())) {
                Some(slot) => {
                    needed = true;
                    slot.reason.into_iter().for_each(|reason| share.intercept(reason, slot.marked));
                }
                None => share.settle(),
            }
        }
        record::set_carried_forward(record);
        needed
    }

    #[inline]
    pub fn note_finished_in(&mut self, segment: u32) {
        self.newest_finished = self.newest_finished.max(segment);
    }

    /// Whether `segment` or a later one may hold a message that is finished with.
    pub fn has_finished_from(&self, segment: u32) -> bool {
        self.newest_finished >= segment
    }

    pub fn live_bytes_in(&self, segment: u32) -> u64 {
        self.live.get(&segment).copied().unwrap_or(0)
    }

    pub fn oldest_live_segment(&self) -> Option<u32> {
        self.live.keys().copied().min()
    }

    pub fn index(&self, id: QueueId) -> Option<&Index> {
        Some(&self.accounts.get(account_of(id.link))?.queues[id.priority.index()].index)
    }

    fn queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.accounts.iter().enumerate().flat_map(|(account, Account { queues, .. })| {
            Priority::ALL.map(|priority| QueueId { link: link_of(account), priority }).into_iter().zip(queues)
        })
    }

    /// The position that each queue's next share will get.
    pub fn tails(&self) -> impl Iterator<Item = (QueueId, u64)> {
        self.queues().map(|(id, queue)| (id, queue.marks.tail))
    }

    pub fn all_slots(&self) -> impl Iterator<Item = (QueueId, &Index)> {
        self.queues().map(|(id, queue)| (id, &queue.index))
    }

    /// The records in `segment` that have undelivered shares, in order. No earlier segment may have any.
    pub fn places_in(&mut self, segment: u32) -> Vec<Place> {
        let mut places = Vec::new();
        let queues = self.accounts.iter_mut().flat_map(|account| &mut account.queues);
        queues.for_each(|queue| queue.index.places_in(segment, &mut places));
        places.sort_unstable();
        places.dedup();
        places
    }

    /// The links' names, by number. A link whose name was lost to damage gets a new one, which an operator can configure.
    pub fn link_names(&self) -> Vec<String> {
        let name = |(number, account): (usize, &Account)| match account.name.as_str() {
            "" => format!("lost-{number}"),
            name => name.to_owned(),
        };
        self.accounts.iter().skip(1).enumerate().map(name).collect()
    }

    /// Numbers those of `names` that are new.
    pub fn enrol<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        self.account(NO_LINK);
        let known: foldhash::HashSet<String> = self.link_names().into_iter().collect();
        let new = names.filter(|name| !known.contains(*name));
        self.accounts.extend(new.map(|name| Account { name: name.to_owned(), ..Account::default() }));
    }

    /// Moves every horizon past all that is queued, so that all of it leaves marked.
    pub fn suspect_all(&mut self) {
        for queue in self.accounts.iter_mut().flat_map(|account| &mut account.queues) {
            queue.marks.send_watermark = queue.marks.send_watermark.max(queue.marks.tail);
        }
    }

    /// A record for each link, and for its orders. With these and the undelivered messages, a reader needs nothing earlier.
    pub fn write_links(&self, out: &mut Vec<u8>) {
        for (number, Account { name, queues, .. }) in self.accounts.iter().enumerate() {
            record::write_link(out, link_of(number), name, queues.each_ref().map(|queue| queue.marks));
        }
        self.admin_states().for_each(|(link, orders)| record::write_admin_state(out, link, orders));
    }

    /// Of the links that have any.
    pub fn admin_states(&self) -> impl Iterator<Item = (LinkId, AdminState)> {
        let all = self.accounts.iter().enumerate().map(|(number, account)| (link_of(number), account.orders));
        all.filter(|(_, orders)| *orders != AdminState::default())
    }

    /// The links' queues that have ever been used.
    pub fn stored_queues(&self) -> Vec<StoredQueue> {
        let used = self
            .queues()
            .filter(|(id, queue)| id.link != NO_LINK && queue.marks != QueuePositions::default());
        let stored = |(id, Queue { marks, index }): (QueueId, &Queue)| {
            let first = index.first_waiting().map_or(marks.tail, |(position, _)| position);
            StoredQueue { queue: id, positions: *marks, first, depth: index.waiting() }
        };
        used.map(stored).collect()
    }
}
