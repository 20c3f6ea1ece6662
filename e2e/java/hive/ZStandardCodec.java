package org.apache.hadoop.io.compress;

import com.github.luben.zstd.ZstdInputStream;
import java.io.IOException;
import java.io.InputStream;

/** Stands in for Hadoop's codec, whose native library is in Hadoop's own distribution but not in its jars. */
public class ZStandardCodec extends DefaultCodec {
    @Override
    public CompressionInputStream createInputStream(InputStream compressed, Decompressor unused) throws IOException {
        return new CompressionInputStream(new ZstdInputStream(compressed)) {
            @Override
            public int read() throws IOException {
                return in.read();
            }

            @Override
            public int read(byte[] bytes, int offset, int length) throws IOException {
                return in.read(bytes, offset, length);
            }

            @Override
            public void resetState() {}
        };
    }

    @Override
    public String getDefaultExtension() {
        return ".zst";
    }
}
