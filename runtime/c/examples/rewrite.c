// Rewrites a code object or a library: rewrite INPUT OUTPUT [RULES]
//
//   cargo build --release -p gfxpatch-c
//   cc runtime/c/examples/rewrite.c -Iruntime/c/include -Ltarget/release -lgfxpatch -o rewrite

#include <gfxpatch.h>
#include <stdio.h>
#include <stdlib.h>

static void *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file)
    return NULL;
  long length = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
  void *bytes = length < 0 ? NULL : malloc((size_t)length + 1);
  rewind(file);
  *size = bytes ? fread(bytes, 1, (size_t)length, file) : 0;
  fclose(file);
  return bytes;
}

static bool write_file(const char *path, const void *bytes, size_t size) {
  FILE *file = fopen(path, "wb");
  bool is_whole = file && fwrite(bytes, 1, size, file) == size;
  return file && fclose(file) == 0 && is_whole;
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: rewrite INPUT OUTPUT [RULES]\ngfxpatch %s\n", gfxpatch_version());
    return EXIT_FAILURE;
  }
  size_t size;
  void *input = read_file(argv[1], &size);
  if (!input) {
    perror(argv[1]);
    return EXIT_FAILURE;
  }

  gfxpatch_result *result;
  int status = gfxpatch_rewrite(input, size, argv[3], NULL, 0, &result);
  free(input);
  if (status != GFXPATCH_OK) {
    fputs(gfxpatch_error(result), stderr);
  } else if (write_file(argv[2], gfxpatch_output(result), gfxpatch_output_size(result))) {
    printf("%s%zu sites in all\n", gfxpatch_report(result), gfxpatch_sites(result, NULL));
  } else {
    perror(argv[2]);
    status = EXIT_FAILURE;
  }
  gfxpatch_free(result);
  return status;
}
