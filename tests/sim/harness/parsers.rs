//! What must hold of the two parsers, whatever they are given.

use std::net::SocketAddr;

use tcp_fi::net::Net;
use tcp_fi::proto::handshake::{Acceptor, Connector, Key};
use tcp_fi::wire::frame::{Dialect, Header, MAX_HEADER_SIZE};
use tcp_fi::wire::hello::{Extension, Hello, Kind, RdmData};

use super::net::Network;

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
    }

    let network = Network::new(0, 1 << 16);
    let addr = SocketAddr::from(([10, 0, 0, 1], 1));
    let (host, mut listener) = (network.host(addr.ip()), network.listen(addr));
    let mut ours = host.dial(None, addr, Default::default()).expect("a socket");
    network.flow();
    let (mut theirs, _) = listener.accept().expect("a connection");
    let key = (choice & 1 != 0).then(|| Key::from(&b"a key that nobody guesses"[..]));
    let request = Hello::new(Kind::Request, Extension::default(), b"data");
    let mut connector = (choice & 2 != 0).then(|| Connector::new(request, key.clone()));
    let mut acceptor = Acceptor::new(key.clone());
    if connector.is_none() {
        std::mem::swap(&mut ours, &mut theirs);
    }
    let pieces = input.chunks(usize::from(choice >> 2) + 1);
    for piece in [&[][..]].into_iter().chain(pieces) {
        network.force(&*theirs, piece);
        while network.flow() {}
        let outcome = match &mut connector {
            Some(connector) => connector.advance(&mut *ours, &*host),
            None => acceptor.advance(&mut *ours, &*host),
        };
        match outcome {
            Ok(None) => {}
            Ok(Some(hello)) => {
                assert!(key.is_none(), "it got through without the key");
                assert_eq!(hello.kind == Kind::Request, connector.is_none());
                return assert_eq!(Some(hello), first);
            }
            Err(_) => return,
        }
    }
    assert!(key.is_some() || first.is_none(), "a message was overlooked");
}
