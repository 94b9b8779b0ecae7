//! A bare rustls stream over loopback, with the provider's cipher: windows of messages one way, and
//! a short reply to each. Usage: tls SECONDS SIZE WINDOW CPU CPU

#[path = "../../src/transport/tls/config.rs"]
mod config;

use std::error::Error;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use rustls::{Connection, StreamOwned};

/// rustls alone would make a system call for each 4 KiB that it reads.
struct Buffered(BufReader<TcpStream>);

impl Buffered {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(64 << 10, socket)))
    }
}

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps the calling thread on a processor.
fn pin(cpu: &str) -> io::Result<()> {
    let thread = std::fs::read_link("/proc/thread-self")?;
    let mut taskset = std::process::Command::new("taskset");
    taskset.args(["-pc", cpu]).args(thread.file_name());
    let is_pinned = taskset.output()?.status.success();
    is_pinned.then_some(()).ok_or(io::Error::other("taskset"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [seconds, size, window, cpu, other_cpu] =
        <[String; 5]>::try_from(arguments).or(Err("usage"))?;
    let (seconds, size, window): (f64, usize, usize) =
        (seconds.parse()?, size.parse()?, window.parse()?);
    let (Connection::Client(client), Connection::Server(server)) =
        (config::connector()?, config::acceptor()?)
    else {
        return Err("the roles are swapped".into());
    };
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut near = StreamOwned::new(
        client,
        Buffered::new(TcpStream::connect(listener.local_addr()?)?)?,
    );
    let mut far = StreamOwned::new(server, Buffered::new(listener.accept()?.0)?);
    // It ends with the process.
    std::thread::spawn(move || -> io::Result<()> {
        pin(&other_cpu)?;
        let mut message = vec![0; size];
        loop {
            (0..window).try_for_each(|_| far.read_exact(&mut message))?;
            far.write_all(&message[size - 8..])?;
        }
    });
    pin(&cpu)?;
    let (message, mut reply) = (vec![7; size], [0; 8]);
    let mut run_for = |seconds: f64| -> io::Result<f64> {
        let (start, mut rounds) = (Instant::now(), 0);
        while start.elapsed().as_secs_f64() < seconds {
            (0..window).try_for_each(|_| near.write_all(&message))?;
            near.read_exact(&mut reply)?;
            rounds += usize::from(reply == [7; 8]);
        }
        Ok((rounds * window * size) as f64 / start.elapsed().as_secs_f64())
    };
    run_for(seconds / 5.0)?;
    writeln!(io::stdout(), "bandwidth {}", run_for(seconds)? / 1e9)?;
    Ok(())
}
