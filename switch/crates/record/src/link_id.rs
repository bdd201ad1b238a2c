//! The number by which the engine and the journal know a link.

use std::fmt;

use matip_common::limits::MAX_NAME_BYTES;
use matip_common::text;

/// Names a link for good, whatever its place in the configuration. Numbers are small, but have gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u32);

impl LinkId {
    /// `names` are the links', by number.
    pub fn named(name: &str, names: &[String]) -> Result<LinkId, String> {
        let number = names.iter().position(|known| known == name);
        number
            .map(|number| LinkId(number as u32))
            .ok_or_else(|| LinkId::unknown(name, names.iter().map(String::as_str)))
    }

    /// What to tell an operator who has named none of the `known` links.
    pub fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
        // The comparison takes the product of the lengths.
        let nearest = Some(name)
            .filter(|name| name.len() <= MAX_NAME_BYTES)
            .and_then(|name| text::nearest(name, known));
        let hint = nearest.map(|known| format!("; did you mean {known:?}?")).unwrap_or_default();
        format!("there is no link named {name:?}{hint}")
    }

    /// The link's place in a table indexed by ID.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for LinkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
