//! The few calls of MIT's GSSAPI library that a client needs, as in RFC 2744. It is loaded on first use, so that the
//! binary builds and runs without it, and a sidecar pays nothing.
#![expect(unsafe_code)]

use libloading::Library;
use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr::{null, null_mut},
    sync::LazyLock,
};

use crate::Error;

const LIBRARY: &str = "libgssapi_krb5.so.2";
const CONTINUE_NEEDED: u32 = 1;
const ERROR_BITS: u32 = 0xffff_0000;
const INITIATE: c_int = 1;
/// Mutual authentication, detection of replays and of a wrong order, privacy and integrity.
const FLAGS: u32 = 2 | 4 | 8 | 16 | 32;
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
pub const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
pub const SPNEGO: &[u8] = b"\x2b\x06\x01\x05\x05\x02";

type Handle = *mut c_void;

#[repr(C)]
struct Buffer {
    length: usize,
    value: *const u8,
}

#[repr(C)]
struct Oid {
    length: u32,
    elements: *const u8,
}

#[repr(C)]
struct CredentialStore {
    count: u32,
    pairs: *const [*const c_char; 2],
}

/// Declares the functions, each of which takes a place for its minor status first and returns its major one.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)+) => {
        struct Functions {
            $($name: unsafe extern "C" fn(&mut u32, $($parameter),*) -> u32,)+
            _library: Library,
        }

        fn load() -> Result<Functions, libloading::Error> {
            // SAFETY: the signatures are those of the library's header, and it stays loaded.
            unsafe {
                let library = Library::new(LIBRARY)?;
                Ok(Functions { $($name: *library.get(concat!("gss_", stringify!($name)))?,)+ _library: library })
            }
        }
    };
}

functions! {
    import_name(&Buffer, &Oid, &mut Handle);
    acquire_cred_from(Handle, u32, Handle, c_int, &CredentialStore, &mut Handle, Handle, Handle);
    init_sec_context(Handle, &mut Handle, Handle, &Oid, u32, u32, Handle, &Buffer, Handle, &mut Buffer, Handle, Handle);
    wrap(Handle, c_int, u32, &Buffer, &mut c_int, &mut Buffer);
    unwrap(Handle, &Buffer, &mut Buffer, &mut c_int, Handle);
    display_status(u32, c_int, Handle, &mut u32, &mut Buffer);
    release_buffer(&mut Buffer);
    release_name(&mut Handle);
    release_cred(&mut Handle);
    delete_sec_context(&mut Handle, Handle);
}

static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| load().ok());

impl Buffer {
    const EMPTY: Self = Self { length: 0, value: null() };

    fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), value: bytes.as_ptr() }
    }
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self { length: bytes.len() as u32, elements: bytes.as_ptr() }
    }
}

impl Functions {
    /// `call` gets the place for the minor status, and one for a buffer that the library allocates.
    fn call(&self, call: impl FnOnce(&mut u32, &mut Buffer) -> u32) -> Result<(u32, Vec<u8>), Error> {
        let mut minor = 0;
        let mut output = Buffer::EMPTY;
        let major = call(&mut minor, &mut output);
        let bytes = self.take(output);
        if major & ERROR_BITS == 0 { Ok((major, bytes)) } else { Err(self.error(major, minor)) }
    }

    fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        if buffer.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has filled it, and it is released once, after it is copied.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.value, buffer.length).to_vec();
            (self.release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }

    /// On the thread of the call that failed, where the library keeps the details.
    fn error(&self, major: u32, minor: u32) -> Error {
        let (status, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
        let mut text = Buffer::EMPTY;
        // SAFETY: any status may be asked for, and the mechanism is optional.
        unsafe { (self.display_status)(&mut 0, status, kind, null_mut(), &mut 0, &mut text) };
        Error::Refused(String::from_utf8_lossy(&self.take(text)).into())
    }
}

/// The client's side of a security context. Each handle is null, or is owned by it.
pub struct Context {
    functions: &'static Functions,
    mechanism: &'static [u8],
    client: Handle,
    service: Handle,
    credential: Handle,
    context: Handle,
}

// SAFETY: the library ties no handle to a thread, and each use of them takes `&mut self`.
unsafe impl Send for Context {}

impl Context {
    /// Gets a ticket with the keytab, unless the cache has one that is fresh. It may wait for a KDC.
    pub fn new(
        client: &str,
        keytab: &CStr,
        cache: &CStr,
        service: &str,
        mechanism: &'static [u8],
    ) -> Result<Self, Error> {
        let functions = FUNCTIONS.as_ref().ok_or(Error::NoLibrary(LIBRARY))?;
        let none = null_mut();
        let mut this = Self { functions, mechanism, client: none, service: none, credential: none, context: none };
        for (name, handle) in [(client, &mut this.client), (service, &mut this.service)] {
            let name = Buffer::of(name.as_bytes());
            // SAFETY: the name outlives the call, which copies it.
            functions
                .call(|minor, _| unsafe { (functions.import_name)(minor, &name, &Oid::of(PRINCIPAL_NAME), handle) })?;
        }
        let pairs = [[c"client_keytab".as_ptr(), keytab.as_ptr()], [c"ccache".as_ptr(), cache.as_ptr()]];
        let store = CredentialStore { count: pairs.len() as u32, pairs: pairs.as_ptr() };
        // SAFETY: the store outlives the call, and the null arguments are optional.
        functions.call(|minor, _| unsafe {
            (functions.acquire_cred_from)(
                minor,
                this.client,
                0,
                none,
                INITIATE,
                &store,
                &mut this.credential,
                none,
                none,
            )
        })?;
        Ok(this)
    }

    /// Takes the server's token, at first none. Returns the next for it, and whether the context is established.
    pub fn step(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool), Error> {
        let Self { functions, credential, service, .. } = *self;
        let mechanism = Oid::of(self.mechanism);
        let token = Buffer::of(token);
        let context = &mut self.context;
        let none = null_mut();
        // SAFETY: the handles are valid, the token outlives the call, and the null arguments are optional.
        let (major, next) = functions.call(|minor, out| unsafe {
            (functions.init_sec_context)(
                minor, credential, context, service, &mechanism, FLAGS, 0, none, &token, none, out, none, none,
            )
        })?;
        Ok((next, major & CONTINUE_NEEDED == 0))
    }

    pub fn wrap(&mut self, bytes: &[u8], encrypts: bool) -> Result<Vec<u8>, Error> {
        let Self { functions, context, .. } = *self;
        // SAFETY: the library checks the context, and the bytes outlive the call.
        let wrap = |minor: &mut u32, out: &mut Buffer| unsafe {
            (functions.wrap)(minor, context, encrypts.into(), 0, &Buffer::of(bytes), &mut 0, out)
        };
        functions.call(wrap).map(|(_, wrapped)| wrapped)
    }

    pub fn unwrap(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Error> {
        let Self { functions, context, .. } = *self;
        // SAFETY: as for `wrap`.
        let unwrap = |minor: &mut u32, out: &mut Buffer| unsafe {
            (functions.unwrap)(minor, context, &Buffer::of(bytes), out, &mut 0, null_mut())
        };
        match functions.call(unwrap)? {
            (0, unwrapped) => Ok(unwrapped),
            _ => Err(Error::Refused("a message from the server is repeated or out of order".into())),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each is released once, and the library passes over a null handle.
        unsafe {
            (self.functions.delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.functions.release_cred)(&mut 0, &mut self.credential);
            (self.functions.release_name)(&mut 0, &mut self.service);
            (self.functions.release_name)(&mut 0, &mut self.client);
        }
    }
}
