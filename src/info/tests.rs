use proptest::prelude::*;

use super::*;
use crate::sys::tests::{FI_HMEM, FI_MR_LOCAL};
use crate::sys::*;

fn hints(r#type: u32, caps: u64) -> Info {
    let mut hints = Info {
        caps,
        ..Info::default()
    };
    hints.ep.r#type = r#type;
    hints
}

fn ask_with(hints: Option<Info>, api_version: u32, extensions: bool) -> Vec<Info> {
    let query = Query {
        api_version,
        node: Some("127.0.0.1".into()),
        flags: FI_SOURCE,
        hints,
        ..Query::default()
    };
    getinfo(&query, &settings(extensions)).unwrap_or_default()
}

fn settings(extensions: bool) -> Settings {
    Settings {
        extensions,
        ..Settings::default()
    }
}

fn ask(hints: Info) -> Vec<Info> {
    ask_with(Some(hints), FI_VERSION(2, 1), true)
}

fn types(list: &[Info]) -> Vec<u32> {
    list.iter().map(|info| info.ep.r#type).collect()
}

#[test]
fn an_open_type_gets_msg_only_where_the_c_provider_has_it() {
    let order = |caps| types(&ask(hints(FI_EP_UNSPEC, caps)));
    assert_eq!(order(FI_MSG), [FI_EP_MSG, FI_EP_RDM]);
    assert_eq!(order(FI_TAGGED), [FI_EP_RDM]);
    assert_eq!(order(FI_ATOMIC), [FI_EP_RDM]);
    assert_eq!(order(FI_HMEM), []);
    assert_eq!(
        types(&ask(hints(FI_EP_MSG, FI_TAGGED | FI_ATOMIC))),
        [FI_EP_MSG]
    );
}

#[test]
fn without_hints_any_entry_with_tags_describes_rdm() {
    let list = ask_with(None, 0, true);
    assert_eq!(types(&list), [FI_EP_MSG, FI_EP_MSG, FI_EP_RDM]);
    let first = list.iter().find(|info| info.caps & FI_TAGGED != 0).unwrap();
    assert_ne!(first.caps & FI_DIRECTED_RECV, 0);
    for info in &list {
        assert_eq!(info.caps & !list[2].caps, 0);
        assert_eq!(info.all_caps() & (FI_SOURCE_ERR | FI_AV_USER_ID), 0);
        assert_eq!(info.domain.mr_mode, FI_MR_BASIC);
    }
}

#[test]
fn scalable_endpoints_show_only_when_asked_for() {
    let contexts = |hints| ask(hints).first().map(|info| info.domain.max_ep_tx_ctx);
    assert_eq!(contexts(hints(FI_EP_RDM, FI_RMA | FI_ATOMIC)), Some(1));
    assert_eq!(
        contexts(hints(FI_EP_RDM, FI_MSG | FI_NAMED_RX_CTX)),
        Some(256)
    );
    for (r#type, count, expected) in [
        (FI_EP_RDM, 256, Some(256)),
        (FI_EP_RDM, 257, None),
        (FI_EP_RDM, FI_SHARED_CONTEXT, Some(1)),
        (FI_EP_MSG, 2, None),
    ] {
        let mut asked = hints(r#type, FI_MSG);
        asked.ep.tx_ctx_cnt = count;
        assert_eq!(contexts(asked), expected, "{count}");
    }
}

#[test]
fn registration_modes_follow_the_api_version() {
    let bits = !(FI_MR_BASIC | FI_MR_SCALABLE);
    for (minor, mode, expected) in [
        (4, FI_MR_UNSPEC, Some(FI_MR_BASIC)),
        (4, FI_MR_SCALABLE, Some(FI_MR_SCALABLE)),
        (4, bits, None),
        (5, bits, Some(0)),
        (5, FI_MR_BASIC, Some(FI_MR_BASIC)),
        (5, FI_MR_BASIC | FI_MR_LOCAL, None),
    ] {
        let mut asked = hints(FI_EP_RDM, FI_RMA);
        asked.domain.mr_mode = mode;
        let list = ask_with(Some(asked), FI_VERSION(1, minor), true);
        assert_eq!(list.first().map(|info| info.domain.mr_mode), expected);
    }
}

#[test]
fn without_extensions_nothing_beyond_the_c_provider_is_offered_or_opened() {
    let edits: [fn(&mut Info); 7] = [
        |info| info.caps |= FI_ATOMIC,
        |info| info.tx.caps |= FI_FENCE,
        |info| info.domain.caps |= FI_SHARED_AV,
        |info| info.tx.msg_order |= FI_ORDER_WAR,
        |info| info.ep.rx_ctx_cnt = 2,
        |info| info.ep.tx_ctx_cnt = FI_SHARED_CONTEXT,
        |info| (info.ep.auth_key_size, info.ep.auth_key) = (1, Some(AuthKey([7].into()))),
    ];
    for edit in edits {
        let mut asked = hints(FI_EP_RDM, FI_MSG);
        edit(&mut asked);
        for extensions in [false, true] {
            let list = ask_with(Some(asked.clone()), FI_VERSION(2, 1), extensions);
            assert_eq!(list.len(), usize::from(extensions), "{asked:?}");
            assert_eq!(check(&asked, &settings(extensions)).is_ok(), extensions);
        }
    }
}

#[test]
fn an_edited_result_opens_unless_it_asks_for_too_much() {
    let settings = Settings::default();
    let mut info = ask(hints(FI_EP_RDM, FI_RMA | FI_ATOMIC)).remove(0);
    // What Sandia OpenSHMEM does.
    info.ep.tx_ctx_cnt = 0;
    info.tx.caps = FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_RECV;
    info.rx.caps = FI_RECV;
    info.tx.size = 0;
    let opened = check(&info, &settings).unwrap();
    assert_eq!((opened.ep.tx_ctx_cnt, opened.tx.size), (1, 256));
    assert_eq!(opened.src_addr, info.src_addr);

    info.domain.auth_key_size = 8;
    assert_eq!(check(&info, &settings), Err(Errno::INVAL));
    info.domain.auth_key_size = 0;
    info.tx.inject_size = 129;
    assert_eq!(check(&info, &settings), Err(Errno::INVAL));
}

proptest! {
    #[test]
    fn results_cover_the_hints_and_serve_as_hints_again(
        r#type in prop::sample::select(vec![FI_EP_UNSPEC, FI_EP_MSG, FI_EP_RDM]),
        (some, others, of_rx) in any::<(u64, u64, u64)>(),
        rx_ctx_cnt in prop::sample::select(vec![0, 1, 4, FI_SHARED_CONTEXT]),
        extensions: bool,
    ) {
        let possible = offer::Kind::Rdm.offer(&Settings::default(), extensions).caps;
        let mut asked = hints(r#type, some & others & possible);
        asked.rx.caps = of_rx & (FI_MSG | FI_SOURCE);
        asked.ep.rx_ctx_cnt = rx_ctx_cnt;
        let list = ask_with(Some(asked.clone()), FI_VERSION(2, 1), extensions);
        prop_assert!(!list.is_empty() || r#type == FI_EP_MSG || rx_ctx_cnt > 1);
        for info in list {
            prop_assert_eq!(asked.caps & !info.caps, 0);
            prop_assert_eq!(asked.rx.caps & !info.rx.caps, 0);
            prop_assert_eq!((info.tx.caps | info.rx.caps) & !info.caps, 0);
            prop_assert!(check(&info, &settings(extensions)).is_ok());
            let again = ask_with(Some(info.clone()), FI_VERSION(2, 1), extensions);
            prop_assert!(again.iter().any(|other| other.ep.r#type == info.ep.r#type));
        }
    }
}
