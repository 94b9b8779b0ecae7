//! The matching tables must answer as a search through a list does.

use proptest::prelude::*;
use tcp_fi::for_simulation::proto::{Label, Pattern, Posted, Unexpected};

fn label() -> impl Strategy<Value = Label> {
    (prop::option::of(0..3u16), 0..16u64).prop_map(|(port, tag)| Label {
        source: port.map(|port| std::net::SocketAddr::from(([10, 0, 0, 1], port)).into()),
        tag,
    })
}

/// With both ways to name a source, there are more classes than tables.
fn pattern() -> impl Strategy<Value = Pattern> {
    let ignore = prop_oneof![1 => Just(0), 2 => 0..8u64, 6 => 0..1024u64, 1 => Just(!0)];
    (label(), ignore).prop_map(|(label, ignore)| Pattern { label, ignore })
}

fn accepts(pattern: Pattern, label: Label) -> bool {
    (pattern.label.tag | pattern.ignore) == (label.tag | pattern.ignore)
        && (pattern.label.source.is_none() || pattern.label.source == label.source)
}

/// Steps with a number that picks the action. `bias` makes the queue grow or drain.
fn steps() -> impl Strategy<Value = Vec<(usize, Pattern)>> {
    prop::collection::vec((0..100usize, pattern()), 0..300)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_message_finds_the_oldest_receive(steps in steps(), bias in 20..70usize) {
        let (mut posted, mut model) = (Posted::default(), Vec::new());
        for (serial, (action, pattern)) in steps.into_iter().enumerate() {
            if action < bias {
                posted.push(pattern, serial % 10, || serial);
                model.push((pattern, serial));
                continue;
            }
            let (key, index) = if action < 90 {
                let index = model.iter().position(|&(wanted, _)| accepts(wanted, pattern.label));
                (posted.find(pattern.label), index)
            } else {
                // A cancellation.
                let index = model.iter().position(|(_, serial)| serial % 10 == action % 10);
                (posted.find_context(action % 10), index)
            };
            let expected = index.map(|index| model.remove(index).1);
            prop_assert_eq!(key.map(|key| posted.remove(key)), expected);
            prop_assert_eq!(posted.len(), model.len());
        }
    }

    #[test]
    fn a_receive_finds_the_oldest_message(steps in steps(), bias in 20..70usize, index_limit in 0..2000usize) {
        let (mut unexpected, mut model) = (Unexpected::default(), Vec::new());
        let mut hidden = Vec::new();
        for (serial, (action, pattern)) in steps.into_iter().enumerate() {
            if action < bias {
                model.push((pattern.label, unexpected.push(pattern.label, serial), serial));
                continue;
            }
            let index = model.iter().position(|&(label, ..)| accepts(pattern, label));
            prop_assert_eq!(unexpected.find(pattern, index_limit), index.map(|index| model[index].1));
            // A peek, a claim, the end of a claim, or a receive.
            let taken = match (action % 8, index) {
                (0, _) => None,
                (1, Some(index)) => {
                    unexpected.hide(model[index].1);
                    hidden.push(model.remove(index));
                    None
                }
                (2, _) => hidden.pop(),
                (_, index) => index.map(|index| model.remove(index)),
            };
            if let Some((_, key, serial)) = taken {
                prop_assert_eq!(unexpected.remove(key), serial);
            }
            prop_assert_eq!(unexpected.len(), model.len() + hidden.len());
        }
    }
}
