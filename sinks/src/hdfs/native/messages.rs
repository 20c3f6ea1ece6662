//! The parts of HDFS's messages that the sink uses. Numbers and types follow `hadoop-hdfs-client` 3.4.

use crate::hadoop::messages;

messages! {
    Empty {}
    Outcome { "1" is_done: bool = [bool, required]; }
    PathRequest { "1" path: String = [string, required]; }
    Permission { "1" bits: u32 = [uint32, required]; }
    Status {
        "2" name: Vec<u8> = [bytes, required];
        "3" length: u64 = [uint64, required];
        "4" permission: Permission = [message, required];
        "6" group: String = [string, required];
        "7" modified: u64 = [uint64, required];
        "13" file_id: u64 = [uint64, required];
    }
    StatusResponse { "1" status: Option<Status> = [message, optional]; }
    Defaults {
        "1" block_size: u64 = [uint64, required];
        "4" replication: u32 = [uint32, required];
        "6" encrypts_transfers: bool = [bool, required];
    }
    DefaultsResponse { "1" defaults: Defaults = [message, required]; }
    CreateRequest {
        "1" path: String = [string, required];
        "2" permission: Permission = [message, required];
        "3" client: String = [string, required];
        "4" flags: u32 = [uint32, required];
        "5" makes_folders: bool = [bool, required];
        "6" replication: u32 = [uint32, required];
        "7" block_size: u64 = [uint64, required];
        "9" unmasked: Permission = [message, required];
    }
    AddBlockRequest {
        "1" path: String = [string, required];
        "2" client: String = [string, required];
        "3" previous: Option<Block> = [message, optional];
        "4" excluded: Vec<Datanode> = [message, repeated];
        "5" file_id: u64 = [uint64, required];
    }
    AddBlockResponse { "1" block: LocatedBlock = [message, required]; }
    AbandonRequest {
        "1" block: Block = [message, required];
        "2" path: String = [string, required];
        "3" client: String = [string, required];
        "4" file_id: u64 = [uint64, required];
    }
    CompleteRequest {
        "1" path: String = [string, required];
        "2" client: String = [string, required];
        "3" last: Option<Block> = [message, optional];
        "4" file_id: u64 = [uint64, required];
    }
    RenewLeaseRequest { "1" client: String = [string, required]; }
    RecoverLeaseRequest {
        "1" path: String = [string, required];
        "2" client: String = [string, required];
    }
    TruncateRequest {
        "1" path: String = [string, required];
        "2" length: u64 = [uint64, required];
        "3" client: String = [string, required];
    }
    RenameRequest {
        "1" from: String = [string, required];
        "2" to: String = [string, required];
        "3" overwrites: bool = [bool, required];
    }
    DeleteRequest {
        "1" path: String = [string, required];
        "2" is_recursive: bool = [bool, required];
    }
    MakeFolderRequest {
        "1" path: String = [string, required];
        "2" permission: Permission = [message, required];
        "3" makes_folders: bool = [bool, required];
        "4" unmasked: Permission = [message, required];
    }
    SetPermissionRequest {
        "1" path: String = [string, required];
        "2" permission: Permission = [message, required];
    }
    SetOwnerRequest {
        "1" path: String = [string, required];
        "3" group: String = [string, required];
    }
    ListRequest {
        "1" path: String = [string, required];
        "2" after: Vec<u8> = [bytes, required];
        "3" needs_locations: bool = [bool, required];
    }
    ListResponse { "1" listing: Option<Listing> = [message, optional]; }
    Listing {
        "1" entries: Vec<Status> = [message, repeated];
        "2" remaining: u32 = [uint32, required];
    }
    LocateRequest {
        "1" path: String = [string, required];
        "2" offset: u64 = [uint64, required];
        "3" length: u64 = [uint64, required];
    }
    LocateResponse { "1" file: Option<LocatedFile> = [message, optional]; }
    LocatedFile { "2" blocks: Vec<LocatedBlock> = [message, repeated]; }
    KeyResponse { "1" key: Option<TransferKey> = [message, optional]; }
    TransferKey {
        "1" id: u32 = [uint32, required];
        "2" pool: String = [string, required];
        "3" nonce: Vec<u8> = [bytes, required];
        "4" key: Vec<u8> = [bytes, required];
    }

    Block {
        "1" pool: String = [string, required];
        "2" id: u64 = [uint64, required];
        "3" generation: u64 = [uint64, required];
        "4" length: u64 = [uint64, required];
    }
    LocatedBlock {
        "1" block: Block = [message, required];
        "3" datanodes: Vec<Datanode> = [message, repeated];
        "5" token: Token = [message, required];
        "7" storage_types: Vec<i32> = [int32, repeated, packed = "false"];
        "8" storage_ids: Vec<String> = [string, repeated];
    }
    Datanode {
        "1" id: DatanodeId = [message, required];
        "8" rack: Option<String> = [string, optional];
    }
    DatanodeId {
        "1" ip: String = [string, required];
        "2" host: String = [string, required];
        "3" uuid: String = [string, required];
        "4" port: u32 = [uint32, required];
        "5" http_port: u32 = [uint32, required];
        "6" rpc_port: u32 = [uint32, required];
    }
    Token {
        "1" identifier: Vec<u8> = [bytes, required];
        "2" password: Vec<u8> = [bytes, required];
        "3" kind: String = [string, required];
        "4" service: String = [string, required];
    }

    Operation {
        "1" subject: Subject = [message, required];
        "2" client: String = [string, required];
    }
    Subject {
        "1" block: Block = [message, required];
        "2" token: Token = [message, required];
    }
    Checksum {
        "1" kind: i32 = [int32, required];
        "2" chunk: u32 = [uint32, required];
    }
    WriteBlock {
        "1" operation: Operation = [message, required];
        "2" further: Vec<Datanode> = [message, repeated];
        "4" stage: i32 = [int32, required];
        "5" pipeline_size: u32 = [uint32, required];
        "6" min_received: u64 = [uint64, required];
        "7" max_received: u64 = [uint64, required];
        "8" generation: u64 = [uint64, required];
        "9" checksum: Checksum = [message, required];
        "11" storage_type: Option<i32> = [int32, optional];
        "12" further_storage_types: Vec<i32> = [int32, repeated, packed = "false"];
        "16" storage_id: Option<String> = [string, optional];
        "17" further_storage_ids: Vec<String> = [string, repeated];
    }
    ReadBlock {
        "1" operation: Operation = [message, required];
        "2" offset: u64 = [uint64, required];
        "3" length: u64 = [uint64, required];
    }
    OperationResponse {
        "1" status: i32 = [int32, required];
        "2" first_bad_link: String = [string, required];
        "4" read: Option<ReadInfo> = [message, optional];
        "5" message: String = [string, required];
    }
    ReadInfo { "1" checksum: Checksum = [message, required]; }
    PacketHeader {
        "1" offset: i64 = [sfixed64, required];
        "2" number: i64 = [sfixed64, required];
        "3" is_last: bool = [bool, required];
        "4" length: i32 = [sfixed32, required];
        "5" syncs: bool = [bool, required];
    }
    Acknowledgement {
        "1" number: i64 = [sint64, required];
        "2" replies: Vec<i32> = [int32, repeated, packed = "false"];
    }
    SaslMessage {
        "1" status: i32 = [int32, required];
        "2" payload: Option<Vec<u8>> = [bytes, optional];
        "3" message: Option<String> = [string, optional];
        "4" ciphers: Vec<Cipher> = [message, repeated];
    }
    Cipher {
        "1" suite: i32 = [int32, required];
        "2" in_key: Option<Vec<u8>> = [bytes, optional];
        "3" in_iv: Option<Vec<u8>> = [bytes, optional];
        "4" out_key: Option<Vec<u8>> = [bytes, optional];
        "5" out_iv: Option<Vec<u8>> = [bytes, optional];
    }
}

impl Datanode {
    pub fn address(&self) -> String {
        let DatanodeId { ip, port, .. } = &self.id;
        if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") }
    }
}

impl LocatedBlock {
    pub fn operation(&self, client: &str) -> Operation {
        Operation { subject: Subject { block: self.block.clone(), token: self.token.clone() }, client: client.into() }
    }
}
