//! Splitting a selection over CI runners.

use serde::{Deserialize, Serialize};

use crate::model::stable_hash;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// From 0.
    pub index: usize,
    pub count: usize,
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl Shard {
    pub fn new(index: usize, count: usize) -> Result<Self, String> {
        if index < count {
            Ok(Self { index, count })
        } else {
            Err(format!("there is no shard index {index} (from 0) among {count}"))
        }
    }

    /// `K/N`, with K from 1.
    pub fn parse(text: &str) -> Result<Self, String> {
        let numbers =
            text.split_once('/').and_then(|(k, n)| Some((k.trim().parse::<usize>().ok()?, n.trim().parse().ok()?)));
        let shard = numbers.and_then(|(k, n)| Self::new(k.checked_sub(1)?, n).ok());
        shard.ok_or_else(|| format!("`{text}` is not K/N with K from 1 to N"))
    }
}

/// Each id's shard. Ids are dealt out in the order of their hashes: dealing in the written order
/// would give one shard all the long values of a parameter.
pub fn assign(ids: &[&str], count: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..ids.len()).collect();
    order.sort_by_cached_key(|&at| (stable_hash(ids[at]), ids[at]));
    let mut shards = vec![0; ids.len()];
    for (turn, at) in order.into_iter().enumerate() {
        shards[at] = turn % count;
    }
    shards
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_hash_is_fnv_1a() {
        assert_eq!(stable_hash("foobar"), 0x8594_4171_f739_67e8);
    }

    proptest! {
        #[test]
        fn shards_are_complete_even_and_blind_to_order(ids in prop::collection::hash_set(".{1,8}", 0..200), count in 1..20_usize) {
            let mut ids: Vec<&str> = ids.iter().map(String::as_str).collect();
            let shards = assign(&ids, count);
            let sizes: Vec<usize> = (0..count).map(|shard| shards.iter().filter(|&&own| own == shard).count()).collect();
            prop_assert_eq!(sizes.iter().sum::<usize>(), ids.len());
            prop_assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1);
            ids.reverse();
            prop_assert!(assign(&ids, count).iter().rev().eq(&shards));
        }
    }
}
