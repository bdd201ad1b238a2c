//! Works out the record that takes the place of some shares: where it goes, and whether it has to be marked.

use std::borrow::Cow;

use bytes::BytesMut;
use foldhash::HashSet;

use super::Obstacle;
use crate::engine::record::{Arrival, Message, NO_LINK, Original, Part, Share};
use crate::engine::router::{Purpose, Routing, Target};
use crate::engine::{Act, LinkId, Reason, Topology};
use crate::wire::Address;
use crate::wire::charset::text_range;
use crate::wire::envelope::{self, Envelope};

pub struct Sequel<'a> {
    pub act: Act,
    pub bytes: Cow<'a, [u8]>,
    pub marked: bool,
    message: Message<'a>,
    /// The shares of `message` whose place it takes.
    shares: Vec<Share<'a>>,
    /// Those that the operator named in place of theirs.
    named: Vec<Address>,
    parts: Vec<Part>,
    topology: &'a Topology,
}

impl<'a> Sequel<'a> {
    pub fn new(act: Act, message: Message<'a>, shares: Vec<Share<'a>>, topology: &'a Topology) -> Sequel<'a> {
        let (bytes, marked) = (message.bytes.into(), message.possible_duplicate());
        Sequel { act, bytes, marked, message, shares, named: Vec::new(), parts: Vec::new(), topology }
    }

    /// An envelope that has no readable addressee gets a short block before it, which makes it readable.
    pub fn readdress(mut self, addressees: &[Address]) -> Self {
        if !addressees.is_empty()
            && matches!(Envelope::parse(&self.bytes), Err(envelope::Error::NoAddressee(_)))
        {
            self.bytes = envelope::behind_short_block(&self.bytes, addressees).into();
        }
        // An earlier entry of the same message in the intercept may be sent to the same addressees.
        let mut earlier = self.message.shares().take_while(|share| !self.replaces(share));
        self.marked |=
            !addressees.is_empty() && earlier.any(|share| !share.settled() && share.reason().is_some());
        Sequel { named: addressees.to_vec(), ..self }
    }

    /// Sends all its addressees to one link. A copy stays with its link, wherever it came from.
    pub fn by_link(mut self, link: LinkId) -> Result<Self, Obstacle> {
        let stays = self.shares.iter().all(|share| share.link() == link);
        if !stays && self.topology.router.loops(self.message.source(), link) {
            return Err(Obstacle::Because(Reason::Loop));
        }
        let copy = self.named.is_empty() && self.shares.iter().all(Share::is_copy);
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
        let (mut routing, served) = (Routing::default(), self.served_elsewhere());
        self.topology.router.route(&self.bytes, self.message.source(), &mut routing);
        routing.skip_copies(|link| self.topology.link(link).is_full());
        for share in routing.shares() {
            let copy = share.purpose != Purpose::Delivery;
            if share.addressees.is_empty() {
                self.part(share.target, copy);
            }
            for &addressee in share.addressees.iter().filter(|addressee| copy || !served.contains(addressee))
            {
                self.add(share.target, copy, addressee);
            }
        }
        self
    }

    /// Sends each share to the link that it had.
    pub fn by_own_links(mut self) -> Self {
        for share in self.shares.clone().into_iter().filter(|share| share.link() != NO_LINK) {
            share
                .addressees()
                .for_each(|addressee| self.add(Target::Link(share.link()), share.is_copy(), addressee));
        }
        self
    }

    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.parts.iter().map(target_of)
    }

    /// Whether the message was intercepted as a whole, before its addressees were looked at.
    pub fn was_never_routed(&self) -> bool {
        let whole =
            |share: &Share<'_>| matches!(share.reason(), Some(Reason::NoSerial | Reason::ForgedOrigin));
        self.shares.iter().any(whole) || Envelope::parse(self.message.bytes).is_err()
    }

    fn replaces(&self, share: &Share<'_>) -> bool {
        self.shares.iter().any(|own| own.is(share))
    }

    fn addressees(&self) -> Vec<Address> {
        match Envelope::parse(&self.bytes) {
            _ if !self.named.is_empty() => self.named.clone(),
            Ok(envelope) if self.was_never_routed() => envelope.routing_block().addresses().collect(),
            _ => self.shares.iter().flat_map(Share::addressees).collect(),
        }
    }

    /// A record that an act wrote has only some of its message's shares, so the envelope has a say too.
    fn served_elsewhere(&self) -> HashSet<Address> {
        let Some(envelope) = Envelope::parse(self.message.bytes).ok().filter(|_| !self.was_never_routed())
        else {
            return HashSet::default();
        };
        let others = self.message.shares().filter(|share| !share.is_copy() && !self.replaces(share));
        let mut served: HashSet<_> = others.flat_map(|share| share.addressees()).collect();
        if self.message.act().is_some() {
            let all =
                self.topology.router.explain_all(&Vec::from_iter(envelope.routing_block().addresses()), None);
            served.extend(all.iter().map(|routed| routed.addressee));
        }
        for addressee in self.shares.iter().flat_map(Share::addressees) {
            served.remove(&addressee);
        }
        served
    }

    fn part(&mut self, target: Target, copy: bool) -> &mut Part {
        let place = self.targets().position(|other| other == target).unwrap_or(self.parts.len());
        if place == self.parts.len() {
            let (link, reason) = match target {
                Target::Link(link) => (link, None),
                Target::Intercept(reason) => (NO_LINK, Some(reason)),
                Target::NotOurs => (NO_LINK, None),
            };
            let readdressed = !self.named.is_empty()
                || (self.act != Act::Edited && self.shares.iter().any(Share::is_readdressed));
            self.parts.push(Part {
                link,
                reason,
                addressees: Vec::new(),
                verbatim: false,
                copy,
                readdressed,
            });
        }
        &mut self.parts[place]
    }

    fn add(&mut self, target: Target, copy: bool, addressee: Address) {
        let addressees = &mut self.part(target, copy).addressees;
        if !addressees.contains(&addressee) {
            addressees.push(addressee);
        }
    }

    /// The record, unless it would put nothing in a queue.
    pub fn write(mut self) -> Result<BytesMut, Obstacle> {
        let (bytes, mut parts) = (std::mem::take(&mut self.bytes), std::mem::take(&mut self.parts));
        let envelope = Envelope::parse(&bytes).map_err(|error| Obstacle::Because(error.into()))?;
        let only_copies = self.shares.iter().all(Share::is_copy);
        if !parts.iter().any(|part| part.link != NO_LINK && (only_copies || !part.copy)) {
            let reasons = parts.iter().map(|part| part.reason).chain(self.shares.iter().map(Share::reason));
            let reason = reasons.flatten().next().filter(|_| self.act != Act::Edited);
            return Err(reason.map_or(Obstacle::NobodyNew, Obstacle::Because));
        }

        if parts.iter().any(|part| part.addressees.len() > u16::MAX.into()) {
            return Err(Obstacle::Because(Reason::TooManyAddresses));
        }

        let (block, served) = (envelope.routing_block(), self.served_elsewhere());
        let is_split = parts.iter().filter(|part| part.link != NO_LINK && !part.copy).count() > 1;
        for part in parts.iter_mut().filter(|part| part.link != NO_LINK) {
            let terms = self.topology.link(part.link).terms.as_ref().ok_or(Obstacle::UnknownLink)?;
            let unnamed = !terms.short_blocks && !part.readdressed;
            let has_all = !is_split && envelope::names_exactly(block, &part.addressees);
            part.verbatim = envelope.is_canonical() && (has_all || unnamed || part.copy);
            // A peer that takes no short block cannot tell one share of a message from another that it may get too.
            let overlaps = unnamed && self.has_relatives(&served);
            self.marked |= !part.copy && (overlaps || part.addressees.iter().any(|own| served.contains(own)));
        }
        // A message that could not be read had no priority of its own.
        let priority = if self.was_never_routed() || self.act == Act::Edited {
            self.topology.router.priority_of(&envelope)
        } else {
            self.message.priority
        };
        let recoded = self.recode(&bytes);
        let original = match &recoded {
            _ if *bytes == *self.message.bytes => self.message.original(),
            recoded => {
                self.message.original().zip(recoded.as_deref()).map(|(old, bytes)| Original { bytes, ..old })
            }
        };
        let arrival = Arrival { bytes: &bytes, possible_duplicate: self.marked };
        Ok(self.message.sequel(self.act, priority, arrival, &parts, original))
    }

    /// Whether this switch, and not another network, serves some of those addressees.
    fn has_relatives(&self, served: &HashSet<Address>) -> bool {
        let foreign =
            self.message.shares().filter(|share| share.link() == NO_LINK && share.reason().is_none());
        let foreign: HashSet<_> = foreign.flat_map(|share| share.addressees()).collect();
        !served.is_subset(&foreign)
    }

    /// Other `bytes` around the same text, in the coding that the message came in. The text keeps its own bytes, and
    /// with them the characters that ASCII lacks.
    fn recode(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let original = self.message.original()?;
        let charset = self.topology.link(self.message.source()).terms.as_ref()?.charset.as_ref()?;
        let text = text_range(bytes);
        let old = memchr::memmem::rfind(self.message.bytes, &bytes[text.clone()])?;
        let mut recoded: Vec<u8> = bytes.iter().map(|&byte| charset.write(byte)).collect();
        recoded[text.clone()].copy_from_slice(&original.bytes[old..][..text.len()]);
        (charset.fingerprint() == original.fingerprint).then_some(recoded)
    }
}

fn target_of(part: &Part) -> Target {
    match (part.link, part.reason) {
        (_, Some(reason)) => Target::Intercept(reason),
        (NO_LINK, None) => Target::NotOurs,
        (link, None) => Target::Link(link),
    }
}
