//! A layer between stsplan and the API server, which notes each request and can make it go wrong.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

#[derive(Clone, Debug)]
pub struct Call {
    /// Counts from 1.
    pub number: usize,
    pub method: String,
    pub path: String,
    pub at: Instant,
    body: Vec<u8>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.contains("dryRun=All")
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    pub fn is_for(&self, resource: &str) -> bool {
        self.path.split(['/', '?']).any(|part| part == resource)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Pass,
    /// The server never sees it, and the client gets this status.
    Fail(u16),
    /// The server never sees it, and the client is told to come back in this many seconds.
    Throttle(u8),
    /// The server never sees it, and the connection is closed.
    Drop,
    /// The server carries it out, and then the connection is closed.
    LoseReply,
    /// The server carries it out, and the client hears nothing.
    Hang,
    /// A watch is told that its version is too old.
    Expire,
    /// A watch breaks off in the middle of its reply.
    Cut,
}

type Script = Box<dyn FnMut(&Call) -> Fate + Send>;

struct State {
    script: Script,
    calls: Vec<Call>,
    /// How many requests the server is known to be done with.
    settled: usize,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub(super) fn start(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = State { script: Box::new(|_| Fate::Pass), calls: Vec::new(), settled: 0 };
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::new(Mutex::new(state)) };
        let (state, upstream) = (Arc::downgrade(&proxy.state), upstream.to_owned());
        std::thread::spawn(move || {
            for (client, state) in listener.incoming().flatten().map_while(|client| Some((client, state.upgrade()?))) {
                let upstream = upstream.clone();
                std::thread::spawn(move || serve(client, &upstream, &state));
            }
        });
        proxy
    }

    /// Decides the fate of each request from now on, and counts them anew.
    pub fn script(&self, script: impl FnMut(&Call) -> Fate + Send + 'static) {
        *self.state.lock().unwrap() = State { script: Box::new(script), calls: Vec::new(), settled: 0 };
    }

    pub fn pass_all(&self) {
        self.script(|_| Fate::Pass);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().unwrap().calls.clone()
    }

    pub fn writes(&self) -> Vec<String> {
        self.calls()
            .iter()
            .filter(|call| call.is_write())
            .map(|call| format!("{} {}", call.method, call.path))
            .collect()
    }

    /// Whether the server has carried out a request whose fate was to hang.
    pub fn has_hung(&self) -> bool {
        self.state.lock().unwrap().settled > 0
    }
}

/// One request to a connection, so that a reply ends where its connection does.
fn serve(mut client: TcpStream, upstream: &str, state: &Mutex<State>) -> io::Result<()> {
    let (mut call, media_type) = read_request(&client)?;
    let fate = {
        let mut state = state.lock().unwrap();
        call.number = state.calls.len() + 1;
        state.calls.push(call.clone());
        (state.script)(&call)
    };
    let status =
        |code: u16| json!({"kind": "Status", "status": "Failure", "code": code, "message": format!("injected {code}")});
    let head =
        |code: u16| format!("HTTP/1.1 {code} Injected\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n");
    match fate {
        Fate::Fail(code) => return write!(client, "{}{}", head(code), status(code)),
        Fate::Throttle(seconds) => {
            let head = head(429).replacen("\r\n", &format!("\r\nRetry-After: {seconds}\r\n"), 1);
            return write!(client, "{head}{}", status(429));
        }
        Fate::Expire => return writeln!(client, "{}{}", head(200), json!({"type": "ERROR", "object": status(410)})),
        Fate::Drop => return Ok(()),
        _ => {}
    }
    let mut server = TcpStream::connect(upstream)?;
    let Call { method, path, body, .. } = &call;
    let headers = format!(
        "Host: {upstream}\r\nConnection: close\r\nContent-Type: {media_type}\r\nContent-Length: {}",
        body.len()
    );
    server.write_all(&[format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes(), body].concat())?;
    match fate {
        Fate::Pass => io::copy(&mut server, &mut client).map(drop),
        Fate::Cut => {
            server.set_read_timeout(Some(Duration::from_millis(300)))?;
            io::copy(&mut server.take(700), &mut client).map(drop)
        }
        Fate::LoseReply => server.read_exact(&mut [0]),
        _ => {
            server.read_exact(&mut [0])?;
            state.lock().unwrap().settled += 1;
            client.read_exact(&mut [0])
        }
    }
}

fn read_request(client: &TcpStream) -> io::Result<(Call, String)> {
    let (mut reader, mut head) = (BufReader::new(client), Vec::new());
    while reader.read_until(b'\n', &mut head)? > 2 {}
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    if !request.parse(&head).map_err(io::Error::other)?.is_complete() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let header = |name: &str| {
        let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map_or_else(String::new, |header| String::from_utf8_lossy(header.value).into())
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let call = Call {
        number: 0,
        method: request.method.unwrap().into(),
        path: request.path.unwrap().into(),
        at: Instant::now(),
        body,
    };
    Ok((call, header("content-type")))
}
