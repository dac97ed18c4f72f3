// Answers questions about one AMDGPU processor from LLVM's MC layer, one line for each request.
//
// usage: probe CPU FEATURES
//
//   d WORD...   decode: dwords, internal name, text and operands, or 0
//   a TEXT      assemble: the words, or `!` and the message
//   i NAME      describe an internal opcode: outputs, reads, writes and operands
//   n           list the internal opcodes of all processors
//
// Tabs separate the columns of an answer, and spaces the items of a column.

#include "llvm/ADT/StringMap.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCExpr.h"
#include "llvm/MC/MCFixup.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCObjectFileInfo.h"
#include "llvm/MC/MCParser/MCAsmParser.h"
#include "llvm/MC/MCParser/MCTargetAsmParser.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCStreamer.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/MCTargetOptions.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

#include <csetjmp>
#include <csignal>
#include <iostream>

using namespace llvm;
using std::unique_ptr;

namespace {

// Keeps the instructions that the assembler produces, and drops everything else.
struct Collector final : MCStreamer {
  explicit Collector(MCContext &context) : MCStreamer(context) {}
  std::vector<MCInst> instructions;
  void emitInstruction(const MCInst &instruction, const MCSubtargetInfo &) override {
    instructions.push_back(instruction);
  }
  bool emitSymbolAttribute(MCSymbol *, MCSymbolAttr) override { return true; }
  void emitCommonSymbol(MCSymbol *, uint64_t, Align) override {}
};

struct Probe {
  Triple triple{"amdgcn-amd-amdhsa"};
  MCTargetOptions options;
  const Target &target;
  unique_ptr<MCRegisterInfo> registers{target.createMCRegInfo(triple)};
  unique_ptr<MCAsmInfo> dialect{target.createMCAsmInfo(*registers, triple, options)};
  unique_ptr<MCInstrInfo> opcodes{target.createMCInstrInfo()};
  unique_ptr<MCSubtargetInfo> subtarget;
  MCContext context{triple, dialect.get(), registers.get(), subtarget.get()};
  unique_ptr<MCDisassembler> decoder{target.createMCDisassembler(*subtarget, context)};
  unique_ptr<MCInstPrinter> printer{
      target.createMCInstPrinter(triple, 0, *dialect, *opcodes, *registers)};
  StringMap<unsigned> byName;

  Probe(const Target &target, StringRef cpu, StringRef features)
      : target(target), subtarget(target.createMCSubtargetInfo(triple, cpu, features)) {
    for (unsigned opcode = 0; opcode < opcodes->getNumOpcodes(); ++opcode)
      byName[opcodes->getName(opcode)] = opcode;
  }

  void decode(StringRef request, raw_ostream &out) {
    std::vector<uint8_t> bytes;
    for (uint32_t word; !request.consumeInteger(16, word); request = request.ltrim())
      for (int shift = 0; shift < 32; shift += 8)
        bytes.push_back(word >> shift);
    MCInst instruction;
    uint64_t size = 0;
    if (!decoder->getInstruction(instruction, size, bytes, 0, nulls())) {
      out << 0;
      return;
    }
    std::string text;
    raw_string_ostream stream(text);
    printer->printInst(&instruction, 0, "", *subtarget, stream);
    out << size / 4 << '\t' << opcodes->getName(instruction.getOpcode()) << '\t'
        << StringRef(text).trim() << '\t';
    for (const MCOperand &operand : instruction) {
      int64_t value = 0;
      if (operand.isReg())
        out << 'r' << operand.getReg().id() << ' ';
      else if (operand.isImm())
        out << uint64_t(operand.getImm()) << ' ';
      else if (operand.isExpr() && operand.getExpr()->evaluateAsAbsolute(value))
        out << uint64_t(value) << ' ';
      else
        out << "? ";
    }
  }

  void assemble(StringRef request, raw_ostream &out) {
    SourceMgr sources;
    sources.AddNewSourceBuffer(MemoryBuffer::getMemBufferCopy((request + "\n").str()), SMLoc());
    std::string message;
    auto keepFirst = [](const SMDiagnostic &diagnostic, void *message) {
      auto &kept = *static_cast<std::string *>(message);
      if (kept.empty() && diagnostic.getKind() == SourceMgr::DK_Error)
        kept = diagnostic.getMessage();
    };
    sources.setDiagHandler(keepFirst, &message);
    MCContext scratch(triple, dialect.get(), registers.get(), subtarget.get(), &sources);
    unique_ptr<MCObjectFileInfo> sections(target.createMCObjectFileInfo(scratch, true));
    scratch.setObjectFileInfo(sections.get());
    Collector collector(scratch);
    target.createNullTargetStreamer(collector);
    unique_ptr<MCAsmParser> parser(createMCAsmParser(sources, scratch, collector, *dialect));
    unique_ptr<MCTargetAsmParser> targetParser(
        target.createMCAsmParser(*subtarget, *parser, *opcodes, options));
    parser->setTargetParser(*targetParser);
    if (parser->Run(false, true) || collector.instructions.size() != 1) {
      out << '!' << message;
      return;
    }
    SmallVector<char> bytes;
    SmallVector<MCFixup> fixups;
    unique_ptr<MCCodeEmitter> emitter(target.createMCCodeEmitter(*opcodes, scratch));
    emitter->encodeInstruction(collector.instructions[0], bytes, fixups, *subtarget);
    if (!fixups.empty()) {
      out << "!an operand was taken for a symbol";
      return;
    }
    for (size_t at = 0; at + 4 <= bytes.size(); at += 4)
      out << format_hex_no_prefix(support::endian::read32le(&bytes[at]), 8) << ' ';
  }

  void describe(StringRef name, raw_ostream &out) {
    const MCInstrDesc &description = opcodes->get(byName.lookup(name));
    out << description.getNumDefs();
    for (auto list : {description.implicit_uses(), description.implicit_defs()}) {
      out << '\t';
      for (MCPhysReg implicit : list)
        out << registers->getName(implicit) << ' ';
    }
    out << '\t';
    for (unsigned index = 0; index < description.getNumOperands(); ++index)
      out << int(description.operands()[index].OperandType) << ','
          << description.getOperandConstraint(index, MCOI::TIED_TO) << ' ';
  }
};

// LLVM's decoder and printer crash on some words, which a sweep is bound to meet.
sigjmp_buf recovery;
void recover(int) { siglongjmp(recovery, 1); }

} // namespace

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: probe CPU FEATURES\n";
    return 2;
  }
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUDisassembler();
  LLVMInitializeAMDGPUAsmParser();
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(Triple("amdgcn-amd-amdhsa"), error);
  if (!target) {
    std::cerr << error << '\n';
    return 1;
  }
  unique_ptr<MCSubtargetInfo> generic(
      target->createMCSubtargetInfo(Triple("amdgcn-amd-amdhsa"), "", ""));
  if (!generic->isCPUStringValid(argv[1]))
    return 1;
  Probe probe(*target, argv[1], argv[2]);

  struct sigaction action = {};
  action.sa_handler = recover;
  action.sa_flags = SA_NODEFER;
  for (int crash : {SIGSEGV, SIGILL, SIGABRT, SIGTRAP, SIGBUS})
    sigaction(crash, &action, nullptr);

  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  std::cout << "ready" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    std::string answer;
    raw_string_ostream out(answer);
    StringRef request = StringRef(line).substr(2);
    if (sigsetjmp(recovery, 0))
      answer = line[0] == 'a' ? "!LLVM crashed" : "0";
    else if (line[0] == 'd')
      probe.decode(request, out);
    else if (line[0] == 'a')
      probe.assemble(request, out);
    else if (line[0] == 'i')
      probe.describe(request, out);
    else
      for (StringRef name : probe.byName.keys())
        out << name << ' ';
    std::cout << answer << '\n';
    if (std::cin.rdbuf()->in_avail() <= 0)
      std::cout.flush();
  }
}
