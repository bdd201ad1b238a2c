//! Asks an index which blocks are worth reading. It may name too many, and never too few.

use std::ops::Range;

use matip_common::time::Timestamp;
use matip_record::MessageId;
use matip_wire::Pattern;

use super::index::{Index, Kind, Sort, Trait, id_key};
use crate::filter::Matcher;

/// The blocks that meet every term.
pub struct Query<'a>(pub Vec<Term<'a>>);

pub enum Term<'a> {
    Time(Sort, Range<Timestamp>),
    /// In order.
    Ids(&'a [MessageId]),
    Addresses(Kind, &'a [Pattern]),
    Trait(Trait<'a>),
}

impl<'a> Query<'a> {
    /// For the message records of one sort that fit.
    pub fn messages(matcher: &'a Matcher, sort: Sort) -> Query<'a> {
        let filter = &matcher.filter;
        let traits = [
            matcher.from.map(Trait::From),
            matcher.link.map(Trait::Link),
            filter.priority.map(Trait::Priority),
            filter.message_type.as_ref().map(|word| Trait::Type(word.as_bytes())),
            filter.reason.map(Trait::Reason),
        ];
        let mut terms = vec![Term::Time(sort, matcher.span.clone())];
        terms.extend(traits.into_iter().flatten().map(Term::Trait));
        terms.extend((!filter.id.is_empty()).then_some(Term::Ids(&filter.id)));
        for (kind, patterns) in [(Kind::Origins, &filter.origin), (Kind::Addressees, &filter.addressee)] {
            terms.extend((!patterns.is_empty()).then_some(Term::Addresses(kind, patterns)));
        }
        Query(terms)
    }
}

impl Term<'_> {
    fn blocks(&self, index: &Index) -> Option<u64> {
        let with_key = |kind, wanted: &dyn Fn(u64) -> bool| {
            let table = index.table(kind)?;
            let found = table.keys.iter().filter(|(key, _)| wanted(*key));
            Some(found.fold(table.overflow, |blocks, (_, more)| blocks | more))
        };
        match self {
            Term::Time(sort, span) => {
                let blocks = index.head.blocks.iter().rev();
                Some(blocks.fold(0, |bits, block| bits << 1 | u64::from(block.overlaps(*sort, span))))
            }
            Term::Ids(ids) => {
                with_key(Kind::Ids, &|key| ids.binary_search_by_key(&key, |&id| id_key(id)).is_ok())
            }
            Term::Addresses(kind, patterns) => {
                with_key(*kind, &|key| patterns.iter().any(|pattern| key & pattern.mask() == pattern.value()))
            }
            Term::Trait(it) => with_key(Kind::Traits, &|key| key == it.key()),
        }
    }
}

/// The blocks that meet any of the queries. `None` if the index is damaged.
pub fn blocks(index: &Index, queries: &[Query<'_>]) -> Option<Vec<Range<u64>>> {
    let mut wanted = 0;
    for Query(terms) in queries {
        let narrow =
            |blocks, term: &Term<'_>| if blocks == 0 { Some(0) } else { Some(blocks & term.blocks(index)?) };
        wanted |= terms.iter().try_fold(u64::MAX, narrow)?;
    }
    let starts = || index.head.blocks.iter().map(|block| block.offset);
    let all = starts().zip(starts().skip(1).chain([index.head.end])).zip(0..u64::BITS);
    Some(all.filter(|(_, bit)| wanted >> bit & 1 != 0).map(|((start, end), _)| start..end).collect())
}
