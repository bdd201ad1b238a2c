//! Works out the record that takes the place of some shares: where it goes, and whether it has to be marked.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use bytes::BytesMut;
use foldhash::{HashMap, HashSet};
use matip_record::{
    Delivery, IncomingMessage, LinkId, MessageRecord, NO_LINK, NewDelivery, OperatorAction, OriginalBytes,
    Reason, SkipReason, deliveries_mut,
};
use matip_wire::charset::text_range;
use matip_wire::envelope::Envelope;
use matip_wire::{Address, envelope};

use crate::Topology;
use crate::routing::{Purpose, RoutingResult, Target};

pub struct Sequel<'a> {
    pub act: OperatorAction,
    pub bytes: Cow<'a, [u8]>,
    pub marked: bool,
    message: MessageRecord<'a>,
    /// The shares of `message` whose place it takes.
    shares: Vec<Delivery<'a>>,
    /// Their addressees.
    own: HashSet<Address>,
    /// Those of them that it is not for.
    left_out: HashSet<Address>,
    /// Those that the operator named in place of the rest.
    named: Vec<Address>,
    /// Why a part of the share goes back to the intercept, if one does.
    remainder: Option<Reason>,
    never_routed: bool,
    was_readdressed: bool,
    parts: Vec<NewDelivery>,
    /// For each target, the place of its part and the addressees that are in it.
    places: HashMap<Target, (usize, HashSet<Address>)>,
    served: OnceCell<HashSet<Address>>,
    topology: &'a Topology,
}

impl<'a> Sequel<'a> {
    pub fn new(
        act: OperatorAction,
        message: MessageRecord<'a>,
        shares: Vec<Delivery<'a>>,
        topology: &'a Topology,
    ) -> Sequel<'a> {
        Sequel {
            act,
            bytes: message.bytes.into(),
            marked: message.possible_duplicate(),
            message,
            own: shares.iter().flat_map(Delivery::addressees).collect(),
            left_out: HashSet::default(),
            named: Vec::new(),
            remainder: None,
            never_routed: was_never_routed(&message, &shares),
            was_readdressed: act != OperatorAction::Edited && shares.iter().any(Delivery::is_readdressed),
            shares,
            parts: Vec::new(),
            places: HashMap::default(),
            served: OnceCell::new(),
            topology,
        }
    }

    /// Leaves some of its shares' addressees out.
    pub fn without(self, left_out: HashSet<Address>) -> Self {
        Sequel { left_out, ..self }
    }

    /// Puts what is left out back in the intercept.
    pub fn with_remainder(self, reason: Reason) -> Self {
        Sequel { remainder: Some(reason), ..self }
    }

    /// An envelope that has no readable addressee gets a short block before it, which makes it readable.
    pub fn readdress(mut self, addressees: &[Address]) -> Self {
        if !addressees.is_empty()
            && matches!(Envelope::parse(&self.bytes), Err(envelope::Error::NoAddressee(_)))
        {
            self.bytes = envelope::behind_short_block(&self.bytes, addressees).into();
        }
        // An earlier entry of the same message in the intercept may be sent to the same addressees.
        let mut earlier = self.message.deliveries().take_while(|share| !self.replaces(share));
        self.marked |=
            !addressees.is_empty() && earlier.any(|share| !share.is_settled() && share.reason().is_some());
        Sequel { named: addressees.to_vec(), ..self }
    }

    /// Sends all its addressees to one link. A copy stays with its link, wherever it came from.
    pub fn by_link(mut self, link: LinkId) -> Result<Self, SkipReason> {
        let stays = self.shares.iter().all(|share| share.link() == link);
        if !stays && self.topology.router.loops(self.message.source(), link) {
            return Err(SkipReason::WouldBeIntercepted(Reason::Loop));
        }
        let copy = self.named.is_empty() && self.shares.iter().all(Delivery::is_copy);
        self.addressees().into_iter().for_each(|addressee| self.add(Target::Link(link), copy, addressee));
        Ok(self)
    }

    /// Routes its addressees, whatever the envelope says.
    pub fn by_routes(mut self) -> Self {
        for routed in self.topology.router.explain_all(&self.addressees(), Some(self.message.source())) {
            self.add(routed.target, false, routed.addressee);
        }
        self
    }

    /// Routes its bytes as on arrival, but for the addressees that other shares serve.
    pub fn by_envelope(mut self) -> Self {
        let mut routing = RoutingResult::default();
        self.topology.router.route(&self.bytes, self.message.source(), &mut routing);
        self.marked |= routing.possible_duplicate;
        routing.skip_copies(|link| self.topology.link(link).is_full());
        for share in routing.deliveries() {
            let copy = share.purpose != Purpose::Delivery;
            if share.addressees.is_empty() {
                self.part(share.target, copy);
            }
            for &addressee in share.addressees {
                if copy || !self.is_served_elsewhere(addressee) {
                    self.add(share.target, copy, addressee);
                }
            }
        }
        self
    }

    /// Sends each share to the link that it had.
    pub fn by_own_links(mut self) -> Self {
        for share in self.shares.clone().into_iter().filter(|share| share.link() != NO_LINK) {
            for addressee in share.addressees() {
                if share.is_copy() || !self.left_out.contains(&addressee) {
                    self.add(Target::Link(share.link()), share.is_copy(), addressee);
                }
            }
        }
        self
    }

    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.parts.iter().map(target_of)
    }

    pub fn was_never_routed(&self) -> bool {
        self.never_routed
    }

    fn replaces(&self, share: &Delivery<'_>) -> bool {
        self.shares.iter().any(|own| own.is_same_as(share))
    }

    fn addressees(&self) -> Vec<Address> {
        match Envelope::parse(&self.bytes) {
            _ if !self.named.is_empty() => self.named.clone(),
            Ok(envelope) if self.never_routed => envelope.routing_block().addresses().collect(),
            _ => {
                let own = self.shares.iter().flat_map(Delivery::addressees);
                own.filter(|addressee| !self.left_out.contains(addressee)).collect()
            }
        }
    }

    /// The answer costs a pass over all the message's shares only for an addressee that is not its own.
    fn is_served_elsewhere(&self, addressee: Address) -> bool {
        !self.own.contains(&addressee) && self.served_elsewhere().contains(&addressee)
    }

    /// A record that an act wrote has only some of its message's shares, so the envelope has a say too.
    fn served_elsewhere(&self) -> &HashSet<Address> {
        self.served.get_or_init(|| {
            let Some(envelope) = Envelope::parse(self.message.bytes).ok().filter(|_| !self.never_routed)
            else {
                return HashSet::default();
            };
            let shares = self.message.deliveries().filter(|share| !share.is_copy());
            let mut served: HashSet<_> = shares.flat_map(|share| share.addressees()).collect();
            if self.message.operator_action().is_some() {
                let written = Vec::from_iter(envelope.routing_block().addresses());
                served.extend(
                    self.topology.router.explain_all(&written, None).iter().map(|routed| routed.addressee),
                );
            }
            served.retain(|addressee| !self.own.contains(addressee));
            served
        })
    }

    /// Makes the part for a target, unless there is one.
    fn part(&mut self, target: Target, copy: bool) -> (&mut NewDelivery, &mut HashSet<Address>) {
        let (place, known) = self.places.entry(target).or_insert_with(|| {
            let (link, reason) = match target {
                Target::Link(link) => (link, None),
                Target::Intercept(reason) => (NO_LINK, Some(reason)),
                Target::NotOurs => (NO_LINK, None),
            };
            let readdressed = !self.named.is_empty() || self.was_readdressed;
            let (addressees, verbatim) = Default::default();
            self.parts.push(NewDelivery { link, reason, addressees, verbatim, copy, readdressed });
            (self.parts.len() - 1, HashSet::default())
        });
        (&mut self.parts[*place], known)
    }

    fn add(&mut self, target: Target, copy: bool, addressee: Address) {
        let (part, known) = self.part(target, copy);
        if known.insert(addressee) {
            part.addressees.push(addressee);
        }
    }

    fn add_remainder(&mut self, reason: Reason) {
        let (target, named) = (Target::Intercept(reason), std::mem::take(&mut self.named));
        let sent: HashSet<_> =
            self.parts.iter().flat_map(|part| &part.addressees).chain(&named).copied().collect();
        let rest = self.shares.iter().flat_map(Delivery::addressees);
        let rest: Vec<_> = rest.filter(|own| self.left_out.contains(own) && !sent.contains(own)).collect();
        if rest.is_empty() && reason != Reason::MalformedAddress {
            return;
        }
        rest.into_iter().for_each(|addressee| self.add(target, false, addressee));
        self.part(target, false);
    }

    /// The record, unless it would put nothing in a queue.
    pub fn write(mut self) -> Result<BytesMut, SkipReason> {
        self.remainder.into_iter().for_each(|reason| self.add_remainder(reason));
        let (bytes, mut parts) = (std::mem::take(&mut self.bytes), std::mem::take(&mut self.parts));
        let envelope =
            Envelope::parse(&bytes).map_err(|error| SkipReason::WouldBeIntercepted(error.into()))?;
        let only_copies = self.shares.iter().all(Delivery::is_copy);
        if !parts.iter().any(|part| part.link != NO_LINK && (only_copies || !part.copy)) {
            let reasons =
                parts.iter().map(|part| part.reason).chain(self.shares.iter().map(Delivery::reason));
            let reason = reasons.flatten().next().filter(|_| self.act != OperatorAction::Edited);
            return Err(reason.map_or(SkipReason::NobodyNew, SkipReason::WouldBeIntercepted));
        }

        if parts.iter().any(|part| part.addressees.len() > u16::MAX.into()) {
            return Err(SkipReason::WouldBeIntercepted(Reason::TooManyAddresses));
        }

        let (block, mut any_unnamed) = (envelope.routing_block(), false);
        let is_split = parts.iter().filter(|part| part.link != NO_LINK && !part.copy).count() > 1;
        for part in parts.iter_mut().filter(|part| part.link != NO_LINK) {
            let terms = self.topology.link(part.link).config.as_ref().ok_or(SkipReason::UnknownLink)?;
            let unnamed = !terms.short_blocks && !part.readdressed;
            let has_all = !is_split && envelope::names_exactly(block, &part.addressees);
            part.verbatim = envelope.is_canonical() && (has_all || unnamed || part.copy);
            if !part.copy {
                any_unnamed |= unnamed;
                self.marked |= part.addressees.iter().any(|&addressee| self.is_served_elsewhere(addressee));
            }
        }
        // A peer that takes no short block cannot tell one share of a message from another that it may get too.
        self.marked = self.marked || (any_unnamed && self.has_relatives());
        // The priority of a message that could not be read may have been a guess.
        let priority = if self.never_routed || self.act == OperatorAction::Edited {
            self.topology.router.priority_of(&envelope)
        } else {
            self.message.priority
        };
        let is_unchanged = *bytes == *self.message.bytes;
        let recoded = if is_unchanged { None } else { self.recode(&bytes) };
        let original = match &recoded {
            _ if is_unchanged => self.message.original(),
            recoded => self
                .message
                .original()
                .zip(recoded.as_deref())
                .map(|(old, bytes)| OriginalBytes { bytes, ..old }),
        };
        let arrival = IncomingMessage { bytes: &bytes, possible_duplicate: self.marked };
        let mut record = self.message.replacement(self.act, priority, arrival, &parts, original);
        // It no longer names those whom an earlier redirect served, so nothing else would mark a repeat to them.
        if let Some(reason) =
            self.remainder.filter(|_| self.message.operator_action() == Some(OperatorAction::Redirected))
        {
            let remainder = deliveries_mut(&mut record).find(|share| share.get().reason() == Some(reason));
            remainder.into_iter().for_each(|mut share| share.intercept(reason, true));
        }
        Ok(record)
    }

    /// Whether this switch, and not another network, serves other addressees of the message.
    fn has_relatives(&self) -> bool {
        let is_foreign = |share: &Delivery<'_>| share.link() == NO_LINK && share.reason().is_none();
        let addressees = |foreign: bool| {
            let shares = self
                .message
                .deliveries()
                .filter(move |share| !share.is_copy() && is_foreign(share) == foreign);
            shares.flat_map(|share| share.addressees())
        };
        !self.never_routed
            && (addressees(false).any(|addressee| !self.own.contains(&addressee))
                || !self.served_elsewhere().is_subset(&addressees(true).collect()))
    }

    /// The new `bytes` in the coding that the message came in. What is left of its text keeps its own bytes, and with
    /// them the characters that the translation lacks.
    fn recode(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (old, original) = (self.message.bytes, self.message.original()?);
        let charset = self.topology.link(self.message.source()).config.as_ref()?.charset.as_ref()?;
        let mut recoded: Vec<u8> = bytes.iter().map(|&byte| charset.write(byte)).collect();
        let text = text_range(bytes);
        if let Some(start) = memchr::memmem::rfind(old, &bytes[text.clone()]) {
            recoded[text.clone()].copy_from_slice(&original.bytes[start..][..text.len()]);
        } else {
            // Words that read alike are told apart by their order.
            let mut codes = HashMap::<_, Vec<_>>::default();
            for word in words(old, text_range(old)).collect::<Vec<_>>().into_iter().rev() {
                codes.entry(&old[word.clone()]).or_default().push(&original.bytes[word]);
            }
            for word in words(bytes, text) {
                if let Some(own) = codes.get_mut(&bytes[word.clone()]).and_then(Vec::pop) {
                    recoded[word].copy_from_slice(own);
                }
            }
        }
        (charset.fingerprint() == original.fingerprint).then_some(recoded)
    }
}

/// Whether the message was intercepted as a whole, before its addressees were looked at.
pub fn was_never_routed(message: &MessageRecord<'_>, shares: &[Delivery<'_>]) -> bool {
    let whole =
        |share: &Delivery<'_>| matches!(share.reason(), Some(Reason::NoSerial | Reason::ForgedOrigin));
    shares.iter().any(whole) || Envelope::parse(message.bytes).is_err()
}

/// Where the words of a part of `bytes` stand.
fn words(bytes: &[u8], part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut next = part.start;
    bytes[part].split(|byte| byte.is_ascii_whitespace() || *byte == b'/').map(move |word| {
        let start = next;
        next += word.len() + 1;
        start..start + word.len()
    })
}

fn target_of(part: &NewDelivery) -> Target {
    match (part.link, part.reason) {
        (_, Some(reason)) => Target::Intercept(reason),
        (NO_LINK, None) => Target::NotOurs,
        (link, None) => Target::Link(link),
    }
}
