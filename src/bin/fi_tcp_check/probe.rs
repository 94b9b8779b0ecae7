//! Tries one direction with a plain socket, from one published address to the other.
//!
//! One side calls [`dial`] and the other [`answer`], and both come to the same outcome.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, Type};
use tcp_fi::for_check::Errno;

use crate::control::Control;
use crate::remedy::errno;

/// Several full segments at any MTU.
const BULK: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Failed(Errno),
    /// Something has accepted the connection, but not the node that published the address.
    Misled,
    Connected {
        /// The source address on arrival.
        seen: IpAddr,
        /// The size of the segments, if they did not arrive.
        lost_segments: Option<u32>,
    },
}

pub fn dial(
    control: &mut Control,
    (from, to): (SocketAddr, Result<SocketAddr, Errno>),
    timeout: Duration,
) -> io::Result<Outcome> {
    let connected = to.and_then(|to| connect(from, to, timeout).map_err(|error| errno(&error)));
    control.put(connected.as_ref().err().map_or(0, |error| error.0))?;
    let mut stream = match connected {
        Ok(stream) => stream,
        Err(error) => return Ok(Outcome::Failed(error)),
    };
    // It tells this connection from a stray one, wherever that seems to come from.
    let mark = getrandom::u64().or(Err(io::ErrorKind::Unsupported))?;
    let _ = stream.write_all(&mark.to_be_bytes());
    control.put(mark)?;
    if !control.get::<bool>()? {
        return Ok(Outcome::Misled);
    }
    let (seen, segment) = (control.get()?, SockRef::from(&stream).tcp_mss()?);
    control.put(segment)?;
    stream.set_write_timeout(Some(timeout))?;
    // The receiver is the judge.
    let _ = stream.write_all(&vec![0; BULK]);
    let lost_segments = (!control.get::<bool>()?).then_some(segment);
    Ok(Outcome::Connected {
        seen,
        lost_segments,
    })
}

pub fn answer(
    control: &mut Control,
    listener: &TcpListener,
    timeout: Duration,
) -> io::Result<Outcome> {
    match control.get()? {
        0 => {}
        error => return Ok(Outcome::Failed(Errno(error))),
    }
    let accepted = accept(listener, control.get()?, timeout)?;
    control.put(accepted.is_some())?;
    let Some((mut stream, seen)) = accepted else {
        return Ok(Outcome::Misled);
    };
    control.put(seen)?;
    let segment = control.get()?;
    let has_arrived = stream.read_exact(&mut vec![0; BULK]).is_ok();
    control.put(has_arrived)?;
    let lost_segments = (!has_arrived).then_some(segment);
    Ok(Outcome::Connected {
        seen,
        lost_segments,
    })
}

fn connect(mut from: SocketAddr, to: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    from.set_port(0);
    socket.bind(&from.into())?;
    socket.connect_timeout(&to.into(), timeout)?;
    Ok(socket.into())
}

/// The connection that starts with `mark`, and its source.
fn accept(
    listener: &TcpListener,
    mark: u64,
    timeout: Duration,
) -> io::Result<Option<(TcpStream, IpAddr)>> {
    // This limits `accept` too.
    SockRef::from(listener).set_read_timeout(Some(timeout))?;
    let start = Instant::now();
    while start.elapsed() < timeout {
        let mut first = [0; 8];
        if let Ok((mut stream, source)) = listener.accept()
            && stream.set_read_timeout(Some(timeout)).is_ok()
            && stream.read_exact(&mut first).is_ok()
            && first == mark.to_be_bytes()
        {
            return Ok(Some((stream, source.ip())));
        }
    }
    Ok(None)
}
