//! What must hold of the two parsers, whatever they are given.

use tcp_fi::for_simulation::proto::{Credentials, Handshake, SharedKey};
use tcp_fi::for_simulation::wire::frame::{Dialect, Header, MAX_HEADER_SIZE};
use tcp_fi::for_simulation::wire::hello::{Extension, Hello, Kind, RdmData};
use tcp_fi::for_simulation::wire::session::Resumption;

pub fn dialects() -> [Dialect; 4] {
    [0, 1, 2, 3].map(|bits| Dialect {
        big_endian: bits & 1 != 0,
        extended: bits & 2 != 0,
    })
}

pub fn encode(header: &Header, dialect: Dialect, serial: u8) -> Vec<u8> {
    let mut bytes = [0; MAX_HEADER_SIZE];
    let size = header.encode(dialect, serial, &mut bytes);
    bytes[..size].to_vec()
}

/// A header depends on its own bytes only, needs all of them, and survives being written again.
pub fn frame(input: &[u8]) {
    for dialect in dialects() {
        let (header, size) = match Header::decode(input, dialect) {
            Ok(Some(decoded)) => decoded,
            Ok(None) => {
                assert!(input.len() < MAX_HEADER_SIZE, "it waits for too much");
                continue;
            }
            Err(_) => continue,
        };
        assert!(isize::try_from(size + header.payload).is_ok());
        for cut in 0..size {
            assert_eq!(Header::decode(&input[..cut], dialect), Ok(None));
        }
        for bytes in [&input[..size], &encode(&header, dialect, 0)] {
            let expected = Some((header.clone(), bytes.len()));
            assert_eq!(Header::decode(bytes, dialect), Ok(expected));
        }
    }
}

/// The first byte picks the side, the key and how the rest arrives. A side with a key lets nobody
/// through who has only bytes to offer; one without takes exactly the first message.
pub fn handshake(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let first = Hello::size(input).ok().and_then(|size| input.get(..size));
    let first = first.and_then(|bytes| Hello::decode(bytes).ok());
    if let Some(hello) = &first {
        let again = Hello::decode(&hello.encode()).expect("our own message");
        assert_eq!((again.kind, &again.payload), (hello.kind, &hello.payload));
        assert_eq!(again.extension.features, hello.extension.features);
        if let Ok(data) = RdmData::decode(&hello.payload) {
            assert_eq!(RdmData::decode(&data.encode()), Ok(data));
        }
        if let Ok(resumption) = Resumption::decode(&hello.payload) {
            assert!(hello.payload.starts_with(&resumption.encode()));
        }
        for hello in [Some(hello.clone()), hello.repeated_response()]
            .iter()
            .flatten()
        {
            let mut bytes = Vec::new();
            hello.introduction().inspect(|all| all.encode(&mut bytes));
            assert!(bytes.is_empty() || hello.payload[8..].starts_with(&bytes));
        }
    }

    let (is_connector, has_key) = (choice & 2 != 0, choice & 1 != 0);
    let credentials = has_key.then(|| Credentials {
        key: SharedKey::from(&b"a key that nobody guesses"[..]),
        nonce: [7; 32],
    });
    let mut handshake = match is_connector {
        true => Handshake::connector(
            Hello::new(Kind::Request, Extension::default(), b"data"),
            credentials,
        ),
        false => Handshake::acceptor(credentials),
    };
    let mut rest = input;
    while !rest.is_empty() {
        handshake.handle_sent();
        assert!(
            handshake.missing() > 0,
            "a read without room looks like the end"
        );
        let piece;
        (piece, rest) = rest.split_at(
            rest.len()
                .min(handshake.missing())
                .min(usize::from(choice >> 2) + 1),
        );
        match handshake.handle_input(piece) {
            Ok(None) => {}
            Ok(Some(hello)) => {
                assert!(!has_key, "it got through without the key");
                let is_request = matches!(hello.kind, Kind::Request | Kind::Resume);
                assert_eq!(is_request, !is_connector);
                return assert_eq!(Some(hello), first);
            }
            Err(_) => return,
        }
    }
    assert!(has_key || first.is_none(), "a message was overlooked");
}
