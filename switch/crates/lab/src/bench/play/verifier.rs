//! Verifies every delivery of a play, in memory that does not grow with the backlog.
//!
//! A flow is a sequence of messages that the switch promises to keep in order. A copy counts if every byte is right, it
//! is for this link, and it is later than the flow's last copy. So no copy counts twice, and none is lost once as many
//! have counted as were sent.

use anyhow::{Result, bail};
use matip_wire::Priority;

use super::messages::{PlayLabel, PlayMessages, Recognised};
use crate::bench::figures::MessageCounts;
use crate::profile::Profile;

pub struct PlayVerifier {
    pub traffic: PlayMessages,
    /// How many messages each session has sent.
    sent: Vec<u32>,
    /// Whether each link has parallel sessions. Those keep only each origin's messages in order.
    parallel: Vec<bool>,
    /// For each origin, link and priority, the lowest sequence number that may come next.
    flows: Vec<u32>,
    /// Set once a connection has been cut. Until then the switch has no reason to repeat a message.
    pub expects_repeats: bool,
    pub counts: MessageCounts,
}

impl PlayVerifier {
    pub fn new(profile: &Profile, seed: u64) -> PlayVerifier {
        let traffic = PlayMessages::new(profile, seed);
        let parallel: Vec<_> =
            profile.links.iter().flat_map(|link| (0..link.count).map(|_| link.sessions > 1)).collect();
        PlayVerifier {
            sent: vec![0; profile.session_count() as usize],
            flows: vec![0; traffic.origin_count() * parallel.len() * Priority::ALL.len()],
            traffic,
            parallel,
            expects_repeats: false,
            counts: MessageCounts::default(),
        }
    }

    /// Builds a message, and counts it as sent unless it is a repeat.
    #[inline]
    pub fn issue(&mut self, label: PlayLabel) -> &[u8] {
        let (draw, sent) = (self.traffic.draw(label), &mut self.sent[usize::from(label.session)]);
        if label.sequence == *sent {
            *sent += 1;
            self.counts.sent += 1;
            self.counts.copies_sent += u64::from(draw.copies);
        }
        self.traffic.make(label, draw)
    }

    /// Checks and counts a copy. Returns None for a marked duplicate.
    #[inline]
    pub fn verify(&mut self, copy: &[u8], marked: bool, link: usize) -> Result<Option<Recognised>> {
        let Some((label, draw)) = self.traffic.recognise(copy, link) else {
            bail!("corrupt: a message of {} bytes is none that was sent", copy.len());
        };
        let PlayLabel { session, sequence, .. } = label;
        if sequence >= self.sent[usize::from(session)] {
            bail!("corrupt: message {sequence} of session {session} has arrived, and was never sent");
        }
        if !self.traffic.receivers(draw).any(|receiver| receiver == link) {
            bail!("misrouted: message {sequence} of session {session} is not for this link");
        }
        let source =
            self.traffic.first_origin(session).filter(|_| !self.parallel[link]).unwrap_or(draw.origin);
        let flow =
            (source as usize * self.parallel.len() + link) * Priority::ALL.len() + draw.priority.index();
        let next = &mut self.flows[flow];
        if sequence >= *next {
            *next = sequence + 1;
            self.counts.delivered += 1;
            return Ok(Some((label, draw)));
        }
        if !(marked && self.expects_repeats) {
            bail!(
                "duplicate or out of order: message {sequence} of session {session} has arrived {} after message {}",
                if marked { "marked, for no reason," } else { "unmarked" },
                *next - 1
            );
        }
        self.counts.marked_duplicates += 1;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use matip_common::time::Time;

    use super::*;

    /// Sends three messages from link 0 to link 1.
    fn sent() -> (PlayVerifier, [Vec<u8>; 3]) {
        let text = "rate = 1\nlink = [{name = 'a', receives = 0}, {name = 'b', sends = 0}]\n\
                    message = [{type = 'MVT', size = [70, 300]}]";
        let mut verifier = PlayVerifier::new(&Profile::parse(text, "test").unwrap(), 1);
        let label = |sequence| PlayLabel { session: 0, sequence, due: Time(1 << 40) };
        let messages = [0, 1, 2].map(|sequence| verifier.issue(label(sequence)).to_vec());
        (verifier, messages)
    }

    fn outcome(verifier: &mut PlayVerifier, copy: &[u8], marked: bool, link: usize) -> String {
        match verifier.verify(copy, marked, link) {
            Ok(delivery) => if delivery.is_some() { "counted" } else { "passed over" }.to_owned(),
            Err(error) => error.to_string().split(':').next().unwrap().to_owned(),
        }
    }

    #[test]
    fn no_changed_byte_or_wrong_link_goes_unnoticed() {
        let (mut verifier, [message, ..]) = sent();
        for at in 0..message.len() {
            let mut damaged = message.clone();
            damaged[at] ^= 1;
            assert_eq!(outcome(&mut verifier, &damaged, false, 1), "corrupt", "byte {at}");
        }
        assert_eq!(outcome(&mut verifier, &message, false, 0), "misrouted");
        assert_eq!(outcome(&mut verifier, &message, false, 1), "counted");
    }

    #[test]
    fn a_copy_comes_again_only_marked_and_after_a_cut_and_cannot_stand_in_for_a_lost_one() {
        let (mut verifier, [first, second, third]) = sent();
        assert_eq!(outcome(&mut verifier, &first, false, 1), "counted");
        assert_eq!(outcome(&mut verifier, &first, true, 1), "duplicate or out of order");
        verifier.expects_repeats = true;
        assert_eq!(outcome(&mut verifier, &first, false, 1), "duplicate or out of order");
        assert_eq!(outcome(&mut verifier, &first, true, 1), "passed over");
        assert_eq!(outcome(&mut verifier, &third, true, 1), "counted");
        assert_eq!(outcome(&mut verifier, &second, false, 1), "duplicate or out of order");
        assert_eq!((verifier.counts.copies_sent, verifier.counts.delivered), (3, 2));
    }
}
